"""What a key store must do: keep keys wrapped by a root key, apart from the data, and really forget one.

There are two key stores: KeyFile and VaultKeys. `wrap` and `unwrap` define the form in which the file keeps its keys.
Keys also travel in that form, to a key backup or to another key store.
"""

from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import NamedTuple, Protocol

from sourcekeep.ledger.keys.sealing import Damaged, context, seal, unseal

# A restore gives up the keys that are newer than its backup, so looking for the real ones comes first.
RESTORE_KEYS = (
    "check that SOURCEKEEP_KEYS or [vault] leads to the newest keys, and put them back if they were moved; "
    "only if they are lost: sourcekeep keys restore FILE"
)
SHREDDED_MARK = "shredded"  # the last version of the ledger whose deletions the key store has carried out
ROOT_ID_BYTES = 8


class KeyId(NamedTuple):
    """The name of a key in a key store. No id is ever used for a second key."""

    segment: int  # 0 for the keys of the whole ledger; a link's key has a number that no segment has
    kind: str  # for a segment, "source", "memory" or "pool"; for a linked subject's name, "link"
    revision: int = 0  # erasing single events gives a segment's keys a new one, and a rotation the ledger's


class WrappedKey(NamedTuple):
    """A key that is sealed under a root key."""

    id: KeyId
    root: bytes  # the id of the root key, not the key itself
    wrapped: bytes


class KeyDump(NamedTuple):
    """All the keys of a store. Whoever has this can open them, since it includes their root keys."""

    roots: list[bytes]
    keys: list[WrappedKey]


class KeyStore(Protocol):
    """The keys of one ledger, and its marks.

    A mark is a named number that is kept with the keys, so that putting back an older database does not change it.
    """

    place: str  # where the store is, in words for a message

    def create(self) -> None:
        """Make an empty store with a new root key."""

    def put(self, keys: Mapping[KeyId, bytes]) -> None:
        """Wrap new keys and store them durably. An id that was ever used is refused."""

    def get(self, key_ids: Iterable[KeyId]) -> dict[KeyId, bytes]:
        """Return these keys, unwrapped. Any that does not exist or does not open is left out."""

    def ids(self, segments: Iterable[int]) -> dict[KeyId, bool]:
        """Return every key id that these segments ever had, and whether its key still exists."""

    def destroy(self, key_ids: Iterable[KeyId]) -> None:
        """Destroy these keys, so that nothing in the store can bring them back. It is safe to repeat."""

    def mark(self, name: str) -> int:
        """Return the value of a mark, or 0 if it was never set."""

    def set_mark(self, name: str, value: int) -> None:
        """Store the value of a mark durably."""

    def rotating(self) -> bool:
        """Return whether a rotation of the root key was started and has not been finished."""

    def start_rotation(self) -> None:
        """Add a new root key, which wraps new keys from now on. The older root keys still open theirs."""

    def finish_rotation(self) -> int:
        """Rewrap every key under the newest root key, then destroy the older root keys.

        Return the number of keys that were rewrapped. It works a batch at a time, and is safe to repeat.
        """

    def dump(self) -> KeyDump:
        """Return every key that has not been destroyed, with root keys that open them."""

    def merge(self, roots: list[bytes], rows: Iterable[WrappedKey]) -> int:
        """Add the keys of a dump that are absent here or do not open, and return how many that was.

        No key that opens is touched, and no destroyed key returns. The dump may be older than a deletion of which
        this store has no record, so SHREDDED_MARK is reset to have every deletion carried out again.
        """


def root_id(root: bytes) -> bytes:
    """Return the hash by which a wrapped key names its root key."""
    return blake2b(root, digest_size=ROOT_ID_BYTES).digest()


def wrap(key_id: KeyId, key: bytes, root: bytes) -> bytes:
    """Seal a key under a root key. The id is authenticated with it, so no key can be put in another's place."""
    return seal(root, key, context(*key_id))


def unwrap(row: WrappedKey, roots: Mapping[bytes, bytes]) -> bytes | None:
    """Open a key with one of `roots`, which are listed by id. Return None if its root is absent or it is damaged."""
    try:
        return unseal(roots[row.root], row.wrapped, context(*row.id))
    except (KeyError, Damaged):
        return None


def unwrap_all(rows: Iterable[WrappedKey], roots: Mapping[bytes, bytes]) -> dict[KeyId, bytes]:
    """Return those of the keys that open with one of `roots`, which are listed by id."""
    keys = {}
    for row in rows:
        key = unwrap(row, roots)
        if key is not None:
            keys[row.id] = key
    return keys
