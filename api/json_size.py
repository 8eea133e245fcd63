"""Count the values in JSON text before any is built, since parsing can multiply its size by thirty."""

from collections.abc import Iterator

from sourcekeep.errors import TooLarge

_CONTAINER_WEIGHT = 4  # an object or a list takes about as much memory as this many other values
_BULK_VALUES = 400_000
_BULK_BYTES_PER_VALUE = 16
_COUNTED_AT_ONCE = 32 << 10


class ValueAllowance:
    """How many values one request may hold. The field names of an object count as values."""

    def __init__(self, limit: int):
        self._limit = limit
        self._left = limit

    @classmethod
    def for_bulk(cls, size: int) -> "ValueAllowance":
        """Return the allowance of a request of this many bytes that carries data, and not just options."""
        return cls(_BULK_VALUES + size // _BULK_BYTES_PER_VALUE)

    def spend(self, text: bytes) -> None:
        """Count the values of some JSON against the allowance, and raise as soon as it is used up."""
        for structure in _outside_strings(text):
            containers = structure.count(b"{") + structure.count(b"[")
            self._left -= structure.count(b",") + structure.count(b":") + _CONTAINER_WEIGHT * containers
            if self._left < 0:
                raise TooLarge(
                    f"This request may hold {self._limit:,} JSON values and field names, "
                    f"where an object or a list counts as {_CONTAINER_WEIGHT}.",
                    "send less in each request",
                )


def mask_escapes(text: bytes) -> bytes:
    """Return JSON of the same length in which every quote begins or ends a string, and every backslash an escape."""
    return text.replace(b"\\\\", b"__").replace(b'\\"', b"__")


def _outside_strings(text: bytes) -> Iterator[bytes]:
    """Yield JSON without its strings, a small piece at a time."""
    masked = mask_escapes(text)
    in_string = False
    for start in range(0, len(masked), _COUNTED_AT_ONCE):
        between_quotes = masked[start : start + _COUNTED_AT_ONCE].split(b'"')
        yield b"".join(between_quotes[in_string::2])
        in_string ^= len(between_quotes) % 2 == 0
