"""AES-256-GCM sealing, keyed hashes, and the keys of single events."""

import os
import secrets
from collections.abc import Iterable, Sequence
from hashlib import blake2b

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from sourcekeep.errors import IntegrityFailure

KEY_BYTES = 32
NONCE_BYTES = 12
_ENTRY_BYTES = NONCE_BYTES + 2 * KEY_BYTES
_ID_ALPHABET = "23456789abcdefghijkmnpqrstuvwxyz"


class Damaged(IntegrityFailure):
    def __init__(self, what: str = "A sealed value"):
        super().__init__(f"{what} is damaged, or was changed outside Sourcekeep.", "sourcekeep verify")


def new_key() -> bytes:
    return os.urandom(KEY_BYTES)


def new_id(prefix: str) -> str:
    return prefix + "_" + "".join(secrets.choice(_ID_ALPHABET) for _ in range(12))


def context(*parts: str | int | bytes) -> bytes:
    """An unambiguous encoding of a row's identity, for associated data and keyed hashes."""
    joined = b""
    for part in parts:
        encoded = part if isinstance(part, bytes) else str(part).encode("utf-8", "surrogatepass")
        joined += len(encoded).to_bytes(4) + encoded
    return joined


def keyed_hash(key: bytes, data: bytes, size: int = 16) -> bytes:
    return blake2b(data, key=key, digest_size=size).digest()


def seal(key: bytes, plain: bytes, identity: bytes) -> bytes:
    nonce = os.urandom(NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, plain, identity)


def unseal(key: bytes, sealed: bytes, identity: bytes) -> bytes:
    try:
        return AESGCM(key).decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], identity)
    except (InvalidTag, ValueError, TypeError):
        raise Damaged from None


class SourceKey:
    """A segment's source key or, once single events have been erased, the keys of the survivors.

    An event's key is 64 bytes, derived from the source key and the event's random nonce. The first half
    seals the event; the second salts its commitment. So neither outlives the event's key.
    """

    def __init__(self, value: bytes):
        self.value = value
        self._survivors: dict[bytes, bytes] | None = None
        if len(value) == KEY_BYTES:
            self._deriver = blake2b(key=value)
        else:
            entries = (value[at : at + _ENTRY_BYTES] for at in range(0, len(value), _ENTRY_BYTES))
            self._survivors = {entry[:NONCE_BYTES]: entry[NONCE_BYTES:] for entry in entries}

    def seal(self, plain: bytes, identity: bytes) -> tuple[bytes, bytes]:
        """The sealed value and its commitment."""
        [sealed], [commitment] = seal_events([self], [plain], [identity])
        return sealed, commitment

    def unseal(self, sealed: bytes, identity: bytes) -> bytes:
        return unseal(self._event_key(sealed[:NONCE_BYTES])[:KEY_BYTES], sealed, identity)

    def commitment(self, sealed: bytes, plain: bytes) -> bytes:
        return keyed_hash(self._event_key(sealed[:NONCE_BYTES])[KEY_BYTES:], plain, 32)

    def only_for(self, sealed_values: Iterable[bytes]) -> bytes:
        """A key that opens these values and nothing else."""
        return b"".join(sealed[:NONCE_BYTES] + self._event_key(sealed[:NONCE_BYTES]) for sealed in sealed_values)

    def _event_key(self, nonce: bytes) -> bytes:
        if not isinstance(nonce, bytes):  # SQLite lets a column hold any type
            raise Damaged
        if self._survivors is None:
            deriver = self._deriver.copy()
            deriver.update(nonce)
            return deriver.digest()
        if nonce not in self._survivors:
            raise Damaged
        return self._survivors[nonce]


def seal_events(
    keys: Sequence[SourceKey], plains: Sequence[bytes], identities: Sequence[bytes]
) -> tuple[list[bytes], list[bytes]]:
    """The sealed values, and their commitments."""
    nonces, sealed, commitments = os.urandom(NONCE_BYTES * len(keys)), [], []
    for at, source, plain, identity in zip(range(0, len(nonces), NONCE_BYTES), keys, plains, identities, strict=True):
        nonce = nonces[at : at + NONCE_BYTES]
        key = source._event_key(nonce)
        sealed.append(nonce + AESGCM(key[:KEY_BYTES]).encrypt(nonce, plain, identity))
        commitments.append(blake2b(plain, key=key[KEY_BYTES:], digest_size=32).digest())
    return sealed, commitments
