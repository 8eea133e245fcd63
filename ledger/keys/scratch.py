"""Set values aside on disk, when they are too many to keep in memory and cannot be used yet."""

import tempfile
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from sourcekeep.errors import BadInput
from sourcekeep.ledger.keys.sealing import context, new_key, seal, unseal

_IN_MEMORY_BYTES = 8 << 20


class Scratch:
    """A list of byte strings in a file. Each is sealed under a key that exists only in this object."""

    def __init__(self, file: IO[bytes]):
        self._file = file
        self._key = new_key()
        self._offsets = array("Q", [0])  # where each value starts, and where the last one ends

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __iter__(self) -> Iterator[bytes]:
        return map(self.get, range(len(self)))

    def append(self, value: bytes) -> None:
        """Add a value. All values must be added before any is read."""
        sealed = seal(self._key, value, context("scratch", len(self)))
        try:
            self._file.write(sealed)
        except OSError as error:
            message = f"The input is too large for memory, and the temporary folder cannot take it ({error.strerror})."
            raise BadInput(message, "set TMPDIR to a folder with room for it") from None
        self._offsets.append(self._offsets[-1] + len(sealed))

    def get(self, index: int) -> bytes:
        """Return the value at this index, counting from 0 in the order of adding."""
        start = self._offsets[index]
        end = self._offsets[index + 1]
        self._file.seek(start)
        sealed = self._file.read(end - start)
        return unseal(self._key, sealed, context("scratch", index))


@contextmanager
def scratch() -> Iterator[Scratch]:
    """Open an empty list, whose file has no name and goes when the block or the process ends."""
    with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as file:
        yield Scratch(file)
