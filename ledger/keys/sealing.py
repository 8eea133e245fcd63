"""AES-256-GCM sealing, keyed hashes, and the keys of single events."""

import os
import secrets
from collections.abc import Iterable, Sequence
from hashlib import blake2b

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from sourcekeep.errors import IntegrityFailure

KEY_BYTES = 32
NONCE_BYTES = 12
SALT_BYTES = 16  # of a passphrase
SHORTEST_PASSPHRASE = 8
_COMMITMENT_BYTES = 32
_SURVIVOR_BYTES = NONCE_BYTES + 2 * KEY_BYTES  # an event's nonce, then its key
_ID_ALPHABET = "23456789abcdefghijkmnpqrstuvwxyz"
_ID_LENGTH = 12


class Damaged(IntegrityFailure):
    """Stored bytes are not what Sourcekeep wrote, or were given the wrong key or identity."""

    def __init__(self, what: str = "A sealed value"):
        super().__init__(f"{what} is damaged, or was changed outside Sourcekeep.", "sourcekeep verify")


def new_key() -> bytes:
    """Return a new random 256-bit key."""
    return os.urandom(KEY_BYTES)


def new_id(prefix: str) -> str:
    """Return a random id that is easy to read and type, such as `er_7hq2k9xw4mzc` for the prefix `er`."""
    characters = "".join(secrets.choice(_ID_ALPHABET) for _ in range(_ID_LENGTH))
    return f"{prefix}_{characters}"


def context(*parts: str | int | bytes) -> bytes:
    """Encode a row's identity, for associated data or a keyed hash.

    Each part is preceded by its length, so that none can run into the next.
    """
    joined = b""
    for part in parts:
        if not isinstance(part, bytes):
            part = str(part).encode("utf-8", "surrogatepass")
        joined += len(part).to_bytes(4) + part
    return joined


def keyed_hash(key: bytes, data: bytes, size: int = 16) -> bytes:
    """Return `size` bytes of BLAKE2b. Without the key, nobody can test a guess at the data against them."""
    return blake2b(data, key=key, digest_size=size).digest()


def derive_key(key: bytes, *job: str) -> bytes:
    """Return the key for one job. It reveals neither the key that it derives from, nor that of any other job."""
    return keyed_hash(key, context(*job), KEY_BYTES)


def key_from_passphrase(passphrase: bytes, salt: bytes) -> bytes:
    """Return a passphrase's key. It takes 128 MiB of memory and a good part of a second, and so does each guess."""
    return Scrypt(salt, KEY_BYTES, n=2**17, r=8, p=1).derive(passphrase)


def seal(key: bytes, plain: bytes, identity: bytes) -> bytes:
    """Encrypt a value, and return a random nonce followed by the ciphertext. It opens only with the same identity."""
    nonce = os.urandom(NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, plain, identity)


def unseal(key: bytes, sealed: bytes, identity: bytes) -> bytes:
    """Decrypt what `seal` returned. Raise Damaged if the key, the identity or any byte is wrong."""
    try:
        nonce = sealed[:NONCE_BYTES]
        ciphertext = sealed[NONCE_BYTES:]
        return AESGCM(key).decrypt(nonce, ciphertext, identity)
    except (InvalidTag, ValueError, TypeError):
        raise Damaged from None


class SourceKey:
    """A segment's source key or, once single events have been erased, the keys of the survivors.

    An event's key is 64 bytes, derived from the source key and the event's random nonce. The first half
    seals the event; the second salts its commitment. So neither outlives the event's key.
    """

    def __init__(self, value: bytes):
        """Take a key from the key store. Its length tells a source key from one that `only_for` made."""
        self.value = value
        self._survivors: dict[bytes, bytes] | None = None
        if len(value) == KEY_BYTES:
            self._deriver = blake2b(key=value)
        else:
            self._survivors = _keys_by_nonce(value)

    def seal(self, plain: bytes, identity: bytes) -> tuple[bytes, bytes]:
        """Seal one value under a key of its own. Return the sealed value and its commitment."""
        [sealed], [commitment] = seal_events([self], [plain], [identity])
        return sealed, commitment

    def unseal(self, sealed: bytes, identity: bytes) -> bytes:
        """Open a value. Raise Damaged if it was changed, or if its key has been destroyed."""
        event_key = self._event_key(sealed[:NONCE_BYTES])
        return unseal(event_key[:KEY_BYTES], sealed, identity)

    def commitment(self, sealed: bytes, plain: bytes) -> bytes:
        """Return the salted hash of a value, as it was when the value was sealed."""
        event_key = self._event_key(sealed[:NONCE_BYTES])
        salt = event_key[KEY_BYTES:]
        return keyed_hash(salt, plain, _COMMITMENT_BYTES)

    def only_for(self, sealed_values: Iterable[bytes]) -> bytes:
        """Return a key that opens these values and nothing else.

        To erase single events, store such a key for the survivors and then destroy this one.
        """
        nonces = (sealed[:NONCE_BYTES] for sealed in sealed_values)
        return b"".join(nonce + self._event_key(nonce) for nonce in nonces)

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
    """Seal each event under a key of its own. Return the sealed events and their commitments, in order.

    The three arguments have an entry for each event. Every import passes through this loop, so it draws all its
    nonces at once, and spells out `seal` and `keyed_hash` to save the calls.
    """
    nonces = os.urandom(NONCE_BYTES * len(keys))
    nonce_starts = range(0, len(nonces), NONCE_BYTES)
    sealed = []
    commitments = []
    for start, source_key, plain, identity in zip(nonce_starts, keys, plains, identities, strict=True):
        nonce = nonces[start : start + NONCE_BYTES]
        event_key = source_key._event_key(nonce)
        sealing_key = event_key[:KEY_BYTES]
        salt = event_key[KEY_BYTES:]
        sealed.append(nonce + AESGCM(sealing_key).encrypt(nonce, plain, identity))
        commitments.append(blake2b(plain, key=salt, digest_size=_COMMITMENT_BYTES).digest())
    return sealed, commitments


def _keys_by_nonce(survivors: bytes) -> dict[bytes, bytes]:
    """Take apart what SourceKey.only_for joined."""
    keys = {}
    for start in range(0, len(survivors), _SURVIVOR_BYTES):
        entry = survivors[start : start + _SURVIVOR_BYTES]
        keys[entry[:NONCE_BYTES]] = entry[NONCE_BYTES:]
    return keys
