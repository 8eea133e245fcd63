"""Seal captured entries to a tenant's public key, with HPKE (RFC 9180).

Each entry is sealed by itself, so that a client can split a batch, or keep part of one, without being able to read it.
"""

from base64 import b64decode, b64encode
from contextlib import suppress
from hashlib import sha256

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from sourcekeep.errors import UsageError

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
_INFO = b"sourcekeep capture v1"
_PREFIX = "x25519:"


def key_text(key: X25519PublicKey) -> str:
    return _PREFIX + key.public_bytes_raw().hex()


def parse_key(text: str) -> X25519PublicKey:
    try:
        key = X25519PublicKey.from_public_bytes(bytes.fromhex(text.strip().removeprefix(_PREFIX)))
        X25519PrivateKey.generate().exchange(key)  # refuses a point that nothing can be sealed to
    except ValueError:
        raise UsageError("That is not a capture key.", "sourcekeep capture-key") from None
    return key


def key_in(token: str) -> X25519PublicKey | None:
    """A token ends in its tenant's key, unless an earlier release made it."""
    parts = token.split("_")
    with suppress(UsageError):
        return parse_key(parts[3]) if len(parts) == 4 else None
    return None


def interim_key(token: str) -> X25519PrivateKey:
    """For sealing until the tenant's key is known. Only whoever has the token can open that."""
    seed = HKDF(SHA256(), 32, salt=None, info=b"sourcekeep interim capture key").derive(token.encode())
    return X25519PrivateKey.from_private_bytes(seed)


def name_of(sealed: str) -> str:
    """By which the client and the server both know an entry, even one that neither can open."""
    return sha256(sealed.encode(errors="replace")).hexdigest()[:32]


def warm_up() -> None:
    """cryptography imports parts of itself when they are first used."""
    seal(parse_key(key_text(X25519PrivateKey.generate().public_key())), b"")


def seal(key: X25519PublicKey, plain: bytes) -> str:
    return b64encode(_SUITE.encrypt(plain, key, _INFO)).decode()


def unseal(key: X25519PrivateKey, sealed: str) -> bytes:
    try:
        return _SUITE.decrypt(b64decode(sealed, validate=True), key, _INFO)
    except (InvalidTag, ValueError):
        raise ValueError("it is damaged, or was sealed for another ledger or tenant") from None
