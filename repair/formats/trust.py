"""Decide whether a file is what its signer made. There is no I/O here.

- Only the key that the user pins counts. A key that comes with the file proves nothing.
- A file without a signature is read only on request, and its hashes must agree all the same.
- Both formats sign a bare root hash: `blake3:` and a hex digest.
"""

import re
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass

from blake3 import blake3
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sourcekeep.errors import IntegrityFailure, UsageError
from sourcekeep.ledger.log.checkpoints import Verifier, encode_base64

_KEY_PREFIX = "ed25519:"
_KEY_BYTES = 32
_PIN_ADVICE = "get the signer's public key from the signer, and pass it as --key"


class NotAuthentic(IntegrityFailure):
    """A file's signature is missing or wrong, or its content does not agree with its hashes."""

    code = "not_authentic"
    http_status = 422

    def __init__(self, cause: str, next_step: str = "ask its sender for a fresh export"):
        super().__init__(f"Nothing was imported: {cause}.", next_step)


@dataclass(frozen=True)
class Trust:
    """What the user accepts for one import, and what they bring to a file that has capability tokens.

    They accept files signed by a pinned public key, unsigned files, or both.
    """

    key: bytes | None
    allow_unsigned: bool = False
    audience: str | None = None  # the name by which tokens address the user
    tokens: tuple[object, ...] = ()  # as parsed from JSON; they came apart from the file

    def __post_init__(self) -> None:
        if self.key is None and not self.allow_unsigned:
            raise UsageError("An import needs the key that signed the file.", f"{_PIN_ADVICE}; or add --allow-unsigned")

    def check(self, root_hash: str, signature: bytes | None) -> bool:
        """Raise unless the file is acceptable, and return whether it is signed.

        The caller must have computed `root_hash` from the file's content, and not taken it from the file's claims.
        """
        if signature is None:
            if not self.allow_unsigned:
                raise NotAuthentic("the file has no signature", "get its signature; or add --allow-unsigned")
            return False
        if self.key is None:
            raise UsageError("The file is signed, so it must be checked against a key.", _PIN_ADVICE)
        verifier = Verifier("", self.key)
        if not verifier.accepts(signature, root_hash.encode()):
            cause = f"the file was changed, or was not signed by the key {format_key(self.key)}"
            raise NotAuthentic(cause, _PIN_ADVICE)
        return True


def parse_key(text: str) -> bytes:
    """Return the bytes of an Ed25519 public key, or raise UsageError.

    The text is a verifier key, or 32 bytes in hex or base64, with or without `ed25519:`.
    """
    text = text.strip()
    with suppress(ValueError):
        return Verifier.parse(text).public_key
    with suppress(ValueError):
        key = _decode_hex_or_base64(text.removeprefix(_KEY_PREFIX))
        if len(key) == _KEY_BYTES:
            return key

    message = "The key is not an Ed25519 public key."
    if text.startswith("hex:"):
        message += " It looks like Vex's private key, which must stay with the signer."
    raise UsageError(message, "give 'ed25519:' and base64, 64 hex digits or a verifier key")


def format_key(key: bytes) -> str:
    """Return a public key as users are shown it: `ed25519:` and base64."""
    return _KEY_PREFIX + encode_base64(key)


def public_key(signer: Ed25519PrivateKey) -> str:
    """Return the key that a recipient must pin to verify this signer's files."""
    return format_key(signer.public_key().public_bytes_raw())


def hash_text(text: str) -> str:
    """Return the BLAKE3 hash of a text, as both formats write it."""
    data = text.encode("utf-8", "surrogatepass")
    return "blake3:" + blake3(data).hexdigest()


def _decode_hex_or_base64(text: str) -> bytes:
    if re.fullmatch("[0-9a-fA-F]{64}", text):
        return bytes.fromhex(text)
    return b64decode(text, validate=True)
