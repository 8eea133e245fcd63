"""What a key store must do: keep keys wrapped by a root key, apart from the data, and really forget one."""

from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import NamedTuple, Protocol

from sourcekeep.ledger.keys.sealing import Damaged, context, unseal

RESTORE_KEYS = "check SOURCEKEEP_KEYS, or: sourcekeep keys restore FILE"
SHREDDED = "shredded"  # the mark of the last version whose deletions the keys have followed


class KeyId(NamedTuple):
    segment: int  # 0 for the keys of the whole ledger
    kind: str
    revision: int = 0


class WrappedKey(NamedTuple):
    id: KeyId
    root: bytes
    wrapped: bytes


class KeyStore(Protocol):
    place: str

    def create(self) -> None: ...

    def put(self, keys: Mapping[KeyId, bytes]) -> None:
        """Store new keys durably. An id that was ever used is refused."""

    def get(self, key_ids: Iterable[KeyId]) -> dict[KeyId, bytes]:
        """Those of the keys that exist and open."""

    def ids(self, segments: Iterable[int]) -> dict[KeyId, bool]:
        """Every id that these segments ever had, and whether its key still exists."""

    def destroy(self, key_ids: Iterable[KeyId]) -> None: ...

    def mark(self, name: str) -> int: ...

    def set_mark(self, name: str, value: int) -> None: ...

    def rotating(self) -> bool: ...

    def start_rotation(self) -> None: ...

    def finish_rotation(self) -> int:
        """Wrap every key under the newest root, a batch at a time, then forget the older roots."""

    def dump(self) -> tuple[list[bytes], list[WrappedKey]]:
        """Every key, with roots that open them."""

    def merge(self, roots: list[bytes], rows: Iterable[WrappedKey]) -> int:
        """Add the keys that are absent or do not open, and have every deletion carried out again.

        Nothing that opens is touched, and nothing destroyed returns.
        """


def root_id(root: bytes) -> bytes:
    return blake2b(root, digest_size=8).digest()


def unwrap(row: WrappedKey, roots: Mapping[bytes, bytes]) -> bytes | None:
    try:
        return unseal(roots[row.root], row.wrapped, context(*row.id))
    except (KeyError, Damaged):
        return None
