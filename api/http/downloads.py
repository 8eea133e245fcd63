"""Send files as base64 fields of a JSON reply, without holding them in memory."""

import io
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import orjson
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from sourcekeep.ledger.keys.scratch import scratch

_PIECE_BYTES = 3 << 16  # a multiple of three, so that the pieces' base64 can be joined


class SealedFile(io.RawIOBase):
    """A file that waits in sealed scratch space. It is written from its start, and can be emptied to start again."""

    def __init__(self) -> None:
        self._cleanup = ExitStack()
        self._pieces = self._cleanup.enter_context(scratch())
        self._rest = bytearray()  # less than a piece

    def write(self, data: Any) -> int:
        """Append bytes, and seal each piece as it fills."""
        self._rest += data
        while len(self._rest) >= _PIECE_BYTES:
            self._pieces.append(bytes(self._rest[:_PIECE_BYTES]))
            del self._rest[:_PIECE_BYTES]
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Go back to the start, which drops all that was written."""
        if (offset, whence) != (0, io.SEEK_SET):
            raise io.UnsupportedOperation("seek")
        return self.truncate()

    def truncate(self, size: int | None = None) -> int:
        """Drop all that was written."""
        if size:
            raise io.UnsupportedOperation("truncate")
        self._cleanup.close()
        self._pieces = self._cleanup.enter_context(scratch())
        self._rest.clear()
        return 0

    def close(self) -> None:
        """Give the scratch space back."""
        self._cleanup.close()
        super().close()

    def is_empty(self) -> bool:
        """Return whether nothing has been written."""
        return not (self._pieces or self._rest)

    def in_base64(self) -> Iterator[bytes]:
        """Yield the content as base64, a piece at a time."""
        yield from map(b64encode, self._pieces)
        yield b64encode(self._rest)


class FilesReply(StreamingResponse):
    """A JSON object of one or more plain fields, and then the files. `cleanup` is closed however the reply ends."""

    def __init__(self, fields: Mapping[str, Any], files: Mapping[str, SealedFile], cleanup: ExitStack):
        super().__init__(_as_json(fields, files), media_type="application/json")
        self._cleanup = cleanup

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._cleanup:
            await super().__call__(scope, receive, send)


def _as_json(fields: Mapping[str, Any], files: Mapping[str, SealedFile]) -> Iterator[bytes]:
    yield orjson.dumps(fields).removesuffix(b"}")
    for name, file in files.items():
        yield b',%b:"' % orjson.dumps(name)
        yield from file.in_base64()
        yield b'"'
    yield b"}"
