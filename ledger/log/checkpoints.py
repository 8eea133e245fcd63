"""Signed notes and checkpoints, as C2SP defines them. No I/O."""

from base64 import b64decode, b64encode
from dataclasses import dataclass
from hashlib import sha256
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

_ED25519 = b"\x01"


def encode(data: bytes) -> str:
    return b64encode(data).decode()


def decode(text: str) -> bytes:
    """Strict base64: no other spelling of the same bytes is accepted."""
    data = b64decode(text, validate=True)
    if encode(data) != text:
        raise ValueError("base64 is not in its canonical form")
    return data


@dataclass(frozen=True)
class Verifier:
    name: str
    public_key: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        name, key_id, key = text.strip().split("+", 2)
        data = decode(key)
        verifier = cls(name, data[1:])
        if data[:1] != _ED25519 or len(data) != 33 or verifier.key_id.hex() != key_id:
            raise ValueError("not an Ed25519 verifier key")
        return verifier

    @property
    def key_id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + _ED25519 + self.public_key).digest()[:4]

    def __str__(self) -> str:
        return f"{self.name}+{self.key_id.hex()}+{encode(_ED25519 + self.public_key)}"

    def accepts(self, signature: bytes, message: bytes) -> bool:
        try:
            Ed25519PublicKey.from_public_bytes(self.public_key).verify(signature, message)
        except InvalidSignature:
            return False
        return True

    def open_note(self, note: str) -> str:
        """The note's text, if this key signed it; otherwise ValueError."""
        text, _, signatures = note.rpartition("\n\n")
        prefix = f"— {self.name} "
        for line in signatures.split("\n")[:-1]:
            data = decode(line.removeprefix(prefix)) if line.startswith(prefix) else b""
            if data[:4] == self.key_id and self.accepts(data[4:], f"{text}\n".encode()):
                return f"{text}\n"
        raise ValueError("it is not signed by this key")


@dataclass(frozen=True)
class Signer:
    name: str
    key: Ed25519PrivateKey

    @property
    def verifier(self) -> Verifier:
        return Verifier(self.name, self.key.public_key().public_bytes_raw())

    def sign_note(self, text: str) -> str:
        return f"{text}\n— {self.name} {encode(self.verifier.key_id + self.key.sign(text.encode()))}\n"


@dataclass(frozen=True)
class Checkpoint:
    origin: str
    size: int
    root: bytes

    @classmethod
    def open(cls, note: str, verifier: Verifier) -> Self:
        origin, size, root, *_ = verifier.open_note(note).split("\n")
        return cls(origin, int(size), decode(root))

    def signed(self, signer: Signer) -> str:
        return signer.sign_note(f"{self.origin}\n{self.size}\n{encode(self.root)}\n")
