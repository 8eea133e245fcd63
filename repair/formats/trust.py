"""Whether a file is what its signer made. No I/O.

- Only the key that the user pins counts. A key that comes with the file proves nothing.
- A file without a signature is read only on request, and its hashes must agree all the same.
- Both formats sign a bare root: `blake3:` and a hex digest.
"""

import re
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass

from blake3 import blake3
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sourcekeep.errors import IntegrityFailure, UsageError
from sourcekeep.ledger.log.checkpoints import Verifier, encode_base64

_PREFIX = "ed25519:"
_KEY_BYTES = 32
_PIN = "get the signer's public key from the signer, and pass it as --key"


class NotAuthentic(IntegrityFailure):
    code = "not_authentic"
    http_status = 422

    def __init__(self, cause: str, next_step: str = "ask its sender for a fresh export"):
        super().__init__(f"Nothing was imported: {cause}.", next_step)


@dataclass(frozen=True)
class Trust:
    key: bytes | None
    allow_unsigned: bool = False

    def __post_init__(self) -> None:
        if self.key is None and not self.allow_unsigned:
            raise UsageError("An import needs the key that signed the file.", f"{_PIN}; or add --allow-unsigned")

    def check(self, root: str, signature: bytes | None) -> bool:
        """Whether the file is signed. `root` must have been computed from its content."""
        if signature is None:
            if not self.allow_unsigned:
                raise NotAuthentic("the file has no signature", "get its signature; or add --allow-unsigned")
            return False
        if self.key is None:
            raise UsageError("The file is signed, so it must be checked against a key.", _PIN)
        if not Verifier("", self.key).accepts(signature, root.encode()):
            raise NotAuthentic(f"the file was changed, or was not signed by the key {spell(self.key)}", _PIN)
        return True


def parse_key(text: str) -> bytes:
    """A verifier key, or 32 bytes in hex or base64, with or without `ed25519:`."""
    text = text.strip()
    with suppress(ValueError):
        return Verifier.parse(text).public_key
    bare = text.removeprefix(_PREFIX)
    with suppress(ValueError):
        key = bytes.fromhex(bare) if re.fullmatch("[0-9a-fA-F]{64}", bare) else b64decode(bare, validate=True)
        if len(key) == _KEY_BYTES:
            return key
    private = " It looks like Vex's private key, which must stay with the signer." if text.startswith("hex:") else ""
    raise UsageError(
        f"The key is not an Ed25519 public key.{private}", "give 'ed25519:' and base64, 64 hex digits or a verifier key"
    )


def spell(key: bytes) -> str:
    return _PREFIX + encode_base64(key)


def public_key(signer: Ed25519PrivateKey) -> str:
    return spell(signer.public_key().public_bytes_raw())


def digest(text: str) -> str:
    return "blake3:" + blake3(text.encode("utf-8", "surrogatepass")).hexdigest()
