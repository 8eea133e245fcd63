"""Signed notes and checkpoints, as C2SP defines them. No I/O."""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

_ED25519 = b"\x01"  # the byte by which a key says what its algorithm is
_PUBLIC_KEY_BYTES = 32
_KEY_ID_BYTES = 4
_MOST_SIGNATURES = 100  # Go's note package refuses a note with more.


def encode_base64(data: bytes) -> str:
    """Return standard, padded base64 as text."""
    return b64encode(data).decode()


def decode_base64(text: str) -> bytes:
    """Decode base64 strictly. Any spelling of the bytes but the one that encode_base64 gives is a ValueError."""
    data = b64decode(text, validate=True)
    if encode_base64(data) != text:
        raise ValueError("base64 is not in its canonical form")
    return data


@dataclass(frozen=True)
class Verifier:
    """A named Ed25519 public key. As text it is `name+key id+key`."""

    name: str
    public_key: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a verifier key from its text. Raise ValueError if it is not one."""
        name, key_id, encoded_key = text.strip().split("+", 2)
        key = decode_base64(encoded_key)
        algorithm = key[:1]
        verifier = cls(name, public_key=key[1:])
        is_ed25519 = algorithm == _ED25519 and len(verifier.public_key) == _PUBLIC_KEY_BYTES
        if not is_ed25519 or verifier.key_id.hex() != key_id:
            raise ValueError("not an Ed25519 verifier key")
        return verifier

    @property
    def key_id(self) -> bytes:
        """The short hash by which a signature says which key made it."""
        digest = sha256(self.name.encode() + b"\n" + _ED25519 + self.public_key).digest()
        return digest[:_KEY_ID_BYTES]

    def __str__(self) -> str:
        encoded_key = encode_base64(_ED25519 + self.public_key)
        return f"{self.name}+{self.key_id.hex()}+{encoded_key}"

    def accepts(self, signature: bytes, message: bytes) -> bool:
        """Return whether this key made the signature over the message."""
        key = Ed25519PublicKey.from_public_bytes(self.public_key)
        try:
            key.verify(signature, message)
        except InvalidSignature:
            return False
        return True

    def open_note(self, note: str) -> str:
        """Return a note's text if this key signed it, and otherwise raise ValueError. Other signatures are ignored."""
        body, _, signature_block = note.rpartition("\n\n")
        text = f"{body}\n"
        prefix = f"— {self.name} "
        complete_lines = signature_block.split("\n")[:-1]
        for line in complete_lines:
            if not line.startswith(prefix):
                continue
            decoded = decode_base64(line.removeprefix(prefix))
            key_id = decoded[:_KEY_ID_BYTES]
            signature = decoded[_KEY_ID_BYTES:]
            if key_id == self.key_id and self.accepts(signature, text.encode()):
                return text
        raise ValueError("it is not signed by this key")


@dataclass(frozen=True)
class Signer:
    """A named Ed25519 private key."""

    name: str
    key: Ed25519PrivateKey

    @property
    def verifier(self) -> Verifier:
        """The public half, which checks what this key signs."""
        return Verifier(self.name, self.key.public_key().public_bytes_raw())

    def signature_line(self, text: str) -> str:
        """Return this key's line in a note with this text."""
        signature = self.key.sign(text.encode())
        encoded = encode_base64(self.verifier.key_id + signature)
        return f"— {self.name} {encoded}\n"


def sign_note(text: str, signers: Iterable[Signer]) -> str:
    """Return the text, a blank line and a line with each signature. The text must end with a newline."""
    signature_block = "".join(signer.signature_line(text) for signer in signers)
    return f"{text}\n{signature_block}"


@dataclass(frozen=True)
class Checkpoint:
    """The root that the log named `origin` had when it held `size` leaves."""

    origin: str
    size: int
    root: bytes

    @classmethod
    def open(cls, note: str, verifier: Verifier) -> Self:
        """Read a checkpoint from a signed note. Raise ValueError if it is malformed, or this key did not sign it."""
        text = verifier.open_note(note)
        origin, size, root, *_ = text.split("\n")
        return cls(origin, int(size), decode_base64(root))

    def signed(self, signers: Sequence[Signer]) -> str:
        """Return this checkpoint as a note that each of the keys has signed, or the first hundred of them."""
        text = f"{self.origin}\n{self.size}\n{encode_base64(self.root)}\n"
        return sign_note(text, signers[:_MOST_SIGNATURES])
