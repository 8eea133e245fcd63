"""How a root key is held in its file: in plain, or wrapped by a passphrase or by a key in AWS KMS."""

from dataclasses import dataclass
from typing import Literal, Self

from sourcekeep.errors import KeyMissing, UsageError

IF_LOST = "if it is lost for good, move root.key out of its folder and run: sourcekeep keys restore FILE --wrap HOW"


class RootLocked(KeyMissing):
    """The root key is in its file, but its passphrase or its KMS key does not open it now. Nothing is lost."""


@dataclass(frozen=True)
class Wrapping:
    """One way to hold a root key. Users and files spell it `none`, `passphrase` or `kms:KEY`."""

    kind: Literal["none", "passphrase", "kms"]
    kms_key: str = ""  # its id, alias or ARN

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a wrapping as it is spelled, or raise UsageError."""
        if text == "none":
            return cls("none")
        if text == "passphrase":
            return cls("passphrase")
        kind, _, kms_key = text.partition(":")
        if kind == "kms" and kms_key.split() == [kms_key]:
            return cls("kms", kms_key)
        # The text is not quoted, since somebody may have given the passphrase itself.
        raise UsageError(
            "That is no way to wrap the root key.",
            "write the word passphrase, the word none, or kms:KEY with the key's id, alias/NAME or ARN",
        )

    def __str__(self) -> str:
        if self.kind == "kms":
            return f"kms:{self.kms_key}"
        return self.kind

    def describe(self) -> str:
        """Return the words that follow "The root key is"."""
        if self.kind == "kms":
            return f"wrapped by the AWS KMS key {self.kms_key}"
        if self.kind == "passphrase":
            return "wrapped by a passphrase"
        return "in a plain file"


PLAIN = Wrapping("none")
