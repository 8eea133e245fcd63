"""The file that holds a KeyFile's root key. During a rotation it holds several, the newest first.

A plain file has each key on a line, in hexadecimal. A wrapped one has three lines: _MAGIC, the wrapping as it is
spelled, and in hexadecimal what that wrapping made of the keys. So the file itself says how it is opened, and one
replacement of it changes both.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sourcekeep.errors import KeyMissing, UsageError
from sourcekeep.ledger.base import files
from sourcekeep.ledger.keys.keystore import RESTORE_KEYS, root_id
from sourcekeep.ledger.keys.kms import Kms, Wrapped
from sourcekeep.ledger.keys.root_passphrases import RootPassphrases
from sourcekeep.ledger.keys.sealing import KEY_BYTES, new_key
from sourcekeep.ledger.keys.wrapping import PLAIN, Wrapping

_MAGIC = "sourcekeep wrapped root key 1"


class _Stored(NamedTuple):
    wrapping: Wrapping
    value: bytes  # the root keys one after the other, wrapped unless they are plain


class RootKeyFile:
    """Reads and replaces the file. A writer must be inside a write transaction on the file of wrapped keys."""

    def __init__(self, path: Path, passphrases: RootPassphrases):
        self.path = path
        self.kms = Kms()
        self._passphrases = passphrases

    def wrapping(self) -> Wrapping:
        """Return how the root key is held, without opening it. A file that is absent or damaged counts as plain."""
        stored = self._load()
        if stored is None:
            return PLAIN
        return stored.wrapping

    def read(self) -> dict[bytes, bytes]:
        """Return the root keys by id, the newest first.

        Raise KeyMissing if the file is absent or damaged, and RootLocked if what wraps it does not open it.
        """
        stored = self._load()
        if stored is None:
            raise KeyMissing(f"The root key {self.path} is missing or unreadable.", RESTORE_KEYS)
        joined = self._unwrap(stored)
        roots = [joined[start : start + KEY_BYTES] for start in range(0, len(joined), KEY_BYTES)]
        return {root_id(root): root for root in roots}

    def write(self, roots: Iterable[bytes], wrapping: Wrapping | None = None) -> None:
        """Replace the file by one with these root keys, the newest first. Any that is left out is gone for good.

        They are held as the file's present ones are, unless `wrapping` gives a new way.
        """
        joined = b"".join(dict.fromkeys(roots))
        stored = self._wrap(joined, wrapping) if wrapping else self._wrap_as_before(joined)
        for leftover in self.leftovers():
            leftover.unlink()
        files.write_private(self.path, _encode(stored).encode())

    def try_out(self, wrapping: Wrapping) -> None:
        """Raise unless root keys can be wrapped in this way. Any prompt and any slow step is then over."""
        self._wrap(new_key(), wrapping)

    def leftovers(self) -> list[Path]:
        """Return the scratch files of writes that were killed. They hold root keys too."""
        return sorted(self.path.parent.glob(f".{self.path.name}.*"))

    def _load(self) -> _Stored | None:
        try:
            return _decode(self.path.read_text("ascii"))
        except (OSError, ValueError, UsageError):
            return None

    def _unwrap(self, stored: _Stored) -> bytes:
        if stored.wrapping.kind == "kms":
            return self.kms.unwrap(Wrapped(stored.wrapping.kms_key, stored.value))
        if stored.wrapping.kind == "passphrase":
            return self._passphrases.unwrap(stored.value)
        return stored.value

    def _wrap(self, joined: bytes, wrapping: Wrapping) -> _Stored:
        if wrapping.kind == "kms":
            wrapped = self.kms.wrap(wrapping.kms_key, joined)
            return _Stored(Wrapping("kms", wrapped.key), wrapped.ciphertext)
        if wrapping.kind == "passphrase":
            return _Stored(wrapping, self._passphrases.wrap(joined))
        return _Stored(PLAIN, joined)

    def _wrap_as_before(self, joined: bytes) -> _Stored:
        before = self._load()
        if before is None:  # To go on would write in plain what may have been wrapped.
            raise KeyMissing(f"The root key {self.path} is missing or unreadable.", RESTORE_KEYS)
        if before.wrapping.kind == "passphrase":
            return _Stored(before.wrapping, self._passphrases.rewrap(before.value, joined))
        return self._wrap(joined, before.wrapping)


def _encode(stored: _Stored) -> str:
    if stored.wrapping == PLAIN:
        return stored.value.hex("\n", KEY_BYTES) + "\n"
    return f"{_MAGIC}\n{stored.wrapping}\n{stored.value.hex()}\n"


def _decode(text: str) -> _Stored | None:
    if text.startswith(_MAGIC):
        _, spelling, value = text.strip().splitlines()
        wrapping = Wrapping.parse(spelling)
        return None if wrapping == PLAIN else _Stored(wrapping, bytes.fromhex(value))
    roots = [bytes.fromhex(line) for line in text.split()]
    if not roots or any(len(root) != KEY_BYTES for root in roots):
        return None
    return _Stored(PLAIN, b"".join(roots))
