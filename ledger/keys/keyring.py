"""The key that hashes names, which is the one key of a ledger that never changes: tombstones outlive their names.

The keys for rows, confirmations and locks derive from it. key_sets.py has the keys that are renewed.
"""

import unicodedata
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from sourcekeep.errors import Conflict, KeyMissing
from sourcekeep.ledger.keys import key_sets
from sourcekeep.ledger.keys.keystore import RESTORE_KEYS, KeyId, KeyStore
from sourcekeep.ledger.keys.sealing import context, derive_key, keyed_hash, new_key

_NAMES_KEY = KeyId(0, "names")
_KEY_IDS = (_NAMES_KEY, *key_sets.key_ids(key_sets.FIRST))
_TAG_BYTES = 8
_INVISIBLE = "Cf"  # Unicode's category of format characters, such as the zero-width space

# A release that changes anything stored raises the key store's mark first, so that no older one restores over its work.
FORMAT = 2
FORMAT_MARK = "format"


class NewerFormat(Conflict):
    """The ledger is in a storage format that this release does not know."""

    def __init__(self) -> None:
        super().__init__("This ledger was written by a newer Sourcekeep.", "upgrade Sourcekeep")


@dataclass(frozen=True)
class Keyring:
    """The key for names, unwrapped, and the keyed hashes that stand for names in a ledger's database."""

    names: bytes = field(repr=False)

    @staticmethod
    def create(store: KeyStore) -> None:
        """Make the keys of a new ledger, and put them in its key store."""
        store.put({key_id: new_key() for key_id in _KEY_IDS})
        store.set_mark(FORMAT_MARK, FORMAT)

    @classmethod
    def load(cls, store: KeyStore) -> Self:
        """Unwrap the keys. Raise KeyMissing if any does not open, and NewerFormat if a newer release used the store."""
        keys = store.get(_KEY_IDS)
        if len(keys) < len(_KEY_IDS):
            raise KeyMissing(f"The root key in {store.place} does not open this ledger's keys.", RESTORE_KEYS)
        if store.mark(FORMAT_MARK) > FORMAT:
            raise NewerFormat
        return cls(names=keys[_NAMES_KEY])

    # Derived keys

    @cached_property
    def rows(self) -> bytes:
        """The key that authenticates the rows of guarded tables."""
        return derive_key(self.names, "row key")

    def digest(self, job: str, *parts: str | int | bytes) -> bytes:
        """Return a keyed hash of something other than a name, under a key that serves this job alone."""
        return keyed_hash(derive_key(self.names, "digest key", job), context(*parts))

    # Keyed hashes of names

    def hash(self, *parts: str | int | bytes) -> bytes:
        """Return a keyed hash of the parts. The first should say what is hashed, so that no two uses collide.

        It is for names, and for what storage format 1 hashed with it. Anything else takes `digest`.
        """
        return keyed_hash(self.names, context(*parts))

    def subject(self, tenant: str, subject: str) -> bytes:
        """Return the hash of a subject, exactly as it is spelled."""
        return self.hash("subject", tenant, subject)

    def folded(self, tenant: str, subject: str) -> bytes:
        """Return one hash for all the spellings of a subject that differ only in case, spaces or Unicode form."""
        return self.hash("folded", tenant, fold(subject))

    def name(self, tenant: str, history: str) -> bytes:
        """Return the hash of a history's name alone, which several subjects may share."""
        return self.hash("name", tenant, history)

    def history(self, tenant: str, subject: str, history: str) -> bytes:
        """Return the hash that identifies one subject's history."""
        return self.hash("history", tenant, subject, history)

    def tag(self, history: bytes, event_id: str) -> bytes:
        """Return the short hash by which an event's id is found without opening its history, which is given by hash."""
        return keyed_hash(self.names, history + event_id.encode("utf-8", "surrogatepass"), _TAG_BYTES)


def fold(name: str) -> str:
    """Return a name without its case, its spaces and the differences between Unicode's forms."""
    normalized = unicodedata.normalize("NFKC", name)
    caseless = unicodedata.normalize("NFKC", normalized.casefold())
    visible = (char for char in caseless if not char.isspace() and unicodedata.category(char) != _INVISIBLE)
    return "".join(visible)
