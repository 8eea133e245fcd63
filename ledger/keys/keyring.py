"""The three keys of a whole ledger: for hashing names, for sealing governance records, and for signing."""

import unicodedata
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from sourcekeep.errors import Conflict, KeyMissing
from sourcekeep.ledger.keys.keystore import RESTORE_KEYS, KeyId, KeyStore
from sourcekeep.ledger.keys.sealing import KEY_BYTES, context, keyed_hash, new_key

_IDS = (KeyId(0, "names"), KeyId(0, "records"), KeyId(0, "signing"))
# A release that changes anything stored raises the key store's mark first, so that no older one restores over its work.
FORMAT = 2
FORMAT_MARK = "format"


class NewerFormat(Conflict):
    def __init__(self) -> None:
        super().__init__("This ledger was written by a newer Sourcekeep.", "upgrade Sourcekeep")


@dataclass(frozen=True)
class Keyring:
    names: bytes = field(repr=False)
    records: bytes = field(repr=False)
    signing: Ed25519PrivateKey = field(repr=False)

    @staticmethod
    def create(store: KeyStore) -> None:
        store.put({key_id: new_key() for key_id in _IDS})
        store.set_mark(FORMAT_MARK, FORMAT)

    @classmethod
    def load(cls, store: KeyStore) -> Self:
        keys = store.get(_IDS)
        if len(keys) < len(_IDS):
            raise KeyMissing(f"The root key in {store.place} does not open this ledger's keys.", RESTORE_KEYS)
        if store.mark(FORMAT_MARK) > FORMAT:
            raise NewerFormat
        names, records, signing = (keys[key_id] for key_id in _IDS)
        return cls(names, records, Ed25519PrivateKey.from_private_bytes(signing))

    def capture(self, tenant: str) -> X25519PrivateKey:
        """Opens what clients sealed for this tenant. It is derived, so it outlasts rotations and restores."""
        return X25519PrivateKey.from_private_bytes(keyed_hash(self.records, context("capture", tenant), KEY_BYTES))

    @property
    def console(self) -> bytes:
        """Seals the console's cookies and links, so that every replica opens them."""
        return keyed_hash(self.records, context("console"), KEY_BYTES)

    @cached_property
    def rows(self) -> bytes:
        """Authenticates the rows of guarded tables."""
        return keyed_hash(self.names, context("row key"), KEY_BYTES)

    def hash(self, *parts: str | int | bytes) -> bytes:
        return keyed_hash(self.names, context(*parts))

    def subject(self, tenant: str, subject: str) -> bytes:
        return self.hash("subject", tenant, subject)

    def folded(self, tenant: str, subject: str) -> bytes:
        """One hash for all the spellings of a subject that differ only in case, spaces or Unicode form."""
        caseless = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", subject).casefold())
        visible = (each for each in caseless if not each.isspace() and unicodedata.category(each) != "Cf")
        return self.hash("folded", tenant, "".join(visible))

    def name(self, tenant: str, history: str) -> bytes:
        """A history's name alone, which several subjects may share."""
        return self.hash("name", tenant, history)

    def history(self, tenant: str, subject: str, history: str) -> bytes:
        return self.hash("history", tenant, subject, history)

    def tag(self, history: bytes, event_id: str) -> bytes:
        """Finds an event by its id without opening the history."""
        return keyed_hash(self.names, history + event_id.encode("utf-8", "surrogatepass"), 8)
