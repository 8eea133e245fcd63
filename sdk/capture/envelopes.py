"""Seal captured entries to a tenant's public key, with HPKE (RFC 9180).

Each entry is sealed by itself, so that a client can split a batch, or keep part of one, without being able to read it.
"""

from base64 import b64decode, b64encode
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
_TOKEN_PARTS = 4


def key_text(key: X25519PublicKey) -> str:
    """Return the key as `sourcekeep capture-key` prints it."""
    return _PREFIX + key.public_bytes_raw().hex()


def parse_key(text: str) -> X25519PublicKey:
    """Read a key from hexadecimal, with or without its prefix. Raise UsageError if it is no usable key."""
    digits = text.strip().removeprefix(_PREFIX)
    try:
        key = X25519PublicKey.from_public_bytes(bytes.fromhex(digits))
        X25519PrivateKey.generate().exchange(key)  # This refuses a point that nothing can be sealed to.
    except ValueError:
        raise UsageError("That is not a capture key.", "sourcekeep capture-key") from None
    return key


def key_in_token(token: str) -> X25519PublicKey | None:
    """Return the tenant's key from the end of a token, or None for a token of an earlier release, which has none."""
    parts = token.split("_")
    if len(parts) != _TOKEN_PARTS:
        return None
    try:
        return parse_key(parts[-1])
    except UsageError:
        return None


def interim_key(token: str) -> X25519PrivateKey:
    """Derive the key that entries are sealed to until the tenant's is known. Only the token's holder can open them."""
    derivation = HKDF(SHA256(), length=32, salt=None, info=b"sourcekeep interim capture key")
    seed = derivation.derive(token.encode())
    return X25519PrivateKey.from_private_bytes(seed)


def name_of(sealed: str) -> str:
    """Return the name by which the client and the server both know an entry, even one that neither can open."""
    return sha256(sealed.encode(errors="replace")).hexdigest()[:32]


def warm_up() -> None:
    """Make cryptography import now the parts of itself that it would import when they are first used."""
    throwaway_key = X25519PrivateKey.generate().public_key()
    parsed_key = parse_key(key_text(throwaway_key))
    seal(parsed_key, b"")


def seal(key: X25519PublicKey, plain: bytes) -> str:
    """Encrypt an entry to the key, and return it as one line of base64."""
    return b64encode(_SUITE.encrypt(plain, key, _INFO)).decode()


def unseal(key: X25519PrivateKey, sealed: str) -> bytes:
    """Decrypt what `seal` returned. Raise ValueError if it is damaged or was sealed to another key."""
    try:
        ciphertext = b64decode(sealed, validate=True)
        return _SUITE.decrypt(ciphertext, key, _INFO)
    except (InvalidTag, ValueError):
        raise ValueError("it is damaged, or was sealed for another ledger or tenant") from None
