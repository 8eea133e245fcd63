"""Turn the bytes of a user's file into text. No other module chooses an encoding.

JSON, TOML and keys are Unicode by definition. Tables and notes may be in any encoding, which chardet tells.
Bytes that do not decode are never replaced or read in a second encoding: the caller names them and refuses.
"""

import codecs
import io
import json
from typing import IO, Any

HEAD_BYTES = 1 << 20
UNICODE = "utf-8"  # what a format that must be Unicode states
UNDECODED = "\udcff"  # stands for bytes that did not decode; no valid text holds it
_MARK = "sourcekeep.undecoded"

codecs.register_error(_MARK, lambda error: (UNDECODED, getattr(error, "end", 0)))


def encoding_of(head: bytes, stated: str | None = None) -> str:
    """Return the encoding of a file that begins with `head`. Plain ASCII counts as UTF-8.

    `stated` is what the user or the file's format says. A file that shows itself to be Unicode in another form, by a
    byte-order mark or by the zeros of UTF-16, overrules it.
    """
    unicode_form = json.detect_encoding(head)
    if unicode_form != UNICODE:
        return unicode_form
    return stated or _detect_encoding(head)


def _detect_encoding(head: bytes) -> str:
    # chardet weighs only the start of what it is given, and lines of plain ASCII tell it nothing.
    lines = [line for line in head.splitlines() if not line.isascii()]
    # For one stray byte, chardet would rule out UTF-8 and garble every other line.
    valid_lines = sum(UNDECODED not in marked_text(line, UNICODE) for line in lines)
    if 2 * valid_lines >= len(lines):
        return UNICODE
    import chardet  # it takes 50 ms to load, and most commands never need it

    sample = b"\n".join(lines)
    guess = chardet.detect(
        sample,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(sample) + 1,
        prefer_superset=True,
        compat_names=False,
    )
    return guess["encoding"] or UNICODE


def unicode_text(data: bytes) -> str:
    """Decode a whole file that must be Unicode. Raises UnicodeDecodeError if it is not."""
    return data.decode(encoding_of(data, UNICODE))


def text_stream(stream: IO[bytes], encoding: str) -> IO[str]:
    """Decode a stream, with UNDECODED in the place of bytes that do not decode."""
    return io.TextIOWrapper(stream, encoding, _MARK)


def marked_text(data: bytes, encoding: str) -> str:
    """Decode bytes, with UNDECODED in the place of those that do not decode."""
    return data.decode(encoding, _MARK)


def as_utf8(head: bytes, rest: IO[bytes], encoding: str) -> tuple[IO[bytes], bytes]:
    """Return a stream as UTF-8, and its head likewise. What did not decode is not valid UTF-8 either."""
    if encoding.startswith("utf-8"):
        head = head.removeprefix(codecs.BOM_UTF8)
        return rejoin(head, rest), head
    transcoded = _Transcoded(rest, encoding)
    head = transcoded.convert(head)
    return rejoin(head, transcoded), head


def unicode_as_utf8(stream: IO[bytes]) -> tuple[IO[bytes], bytes]:
    """Return a stream that must be Unicode as UTF-8, and its head likewise."""
    head = stream.read(HEAD_BYTES)
    return as_utf8(head, stream, encoding_of(head, UNICODE))


def rejoin(head: bytes, rest: "IO[bytes] | _Transcoded") -> IO[bytes]:
    """Return the whole of a stream whose head has been read already."""
    return io.BufferedReader(_Rejoined(head, rest), 1 << 16)


class _Transcoded:
    """Reads a stream of another encoding, and gives UTF-8."""

    def __init__(self, stream: IO[bytes], encoding: str):
        self._stream = stream
        self._decoder = codecs.getincrementaldecoder(encoding)(_MARK)

    def convert(self, data: bytes) -> bytes:
        text = self._decoder.decode(data, final=not data)
        return text.encode("utf-8", "surrogatepass")

    def read(self, size: int) -> bytes:
        while True:
            data = self._stream.read(size)
            converted = self.convert(data)
            if converted or not data:
                return converted


class _Rejoined(io.RawIOBase):
    """Gives a head that was read already, and then the rest of its stream."""

    def __init__(self, head: bytes, rest: IO[bytes] | _Transcoded):
        self._ready = memoryview(head)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._ready:
            self._ready = memoryview(self._rest.read(len(buffer)))
        size = min(len(buffer), len(self._ready))
        buffer[:size] = self._ready[:size]
        self._ready = self._ready[size:]
        return size
