"""Estimate the memory that a request's JSON will take before it is parsed, which can multiply its size by forty."""

from itertools import zip_longest
from typing import Self

from sourcekeep.errors import TooLarge
from sourcekeep.ledger.importers.limits import Stretch, stretches

_FIXED_BYTES = 4 << 20  # a full batch of the smallest events needs most of this
_TIMES_THE_SIZE = 7  # the body itself and its copies take the rest of ten times its size

# What CPython takes for each part, in bytes.
_PUNCTUATION_BYTES = {b"{": 184, b"[": 80, b",": 12, b":": 16}
_NUMBER_BYTES = 32
_ASCII_STRING_BYTES = 56
_WIDE_STRING_BYTES = 80
_WIDE_CHARACTER_BYTES = 4  # one emoji makes every character of its string this wide
_NEW_NAME_BYTES = 48  # an object with many fields is copied as it grows

_LONG_STRING = 1000  # one that is longer may have its emoji in another stretch
_SHARED_NAMES = 1000  # the parser makes one string for all the uses of a short field name, while it has seen few
_LONGEST_SHARED_NAME = 63

# A table for bytes.translate(), which turns what a number can be spelled with into zeros, and all else into spaces.
_NUMBERS_AS_ZEROS = bytes(ord("0" if chr(byte) in "0123456789.eE+" else " ") for byte in range(256))


class ValueAllowance:
    """How much memory the values of one request may take once they are parsed."""

    def __init__(self, limit: int):
        self._limit = limit
        self._left = limit
        self._shared_names: set[bytes] = set()

    @classmethod
    def for_bulk(cls, size: int) -> Self:
        """Return the allowance of a request of this many bytes."""
        return cls(_FIXED_BYTES + _TIMES_THE_SIZE * size)

    def spend(self, text: bytes) -> None:
        """Count the values of some JSON against the allowance, and raise as soon as it is used up."""
        for stretch in stretches(text):
            self._left -= _structure_bytes(b"".join(stretch.gaps))
            self._left -= self._strings_bytes(stretch)
            if self._left < 0:
                raise TooLarge(
                    f"This request has too many JSON values for its size. They may take {self._limit:,} bytes parsed.",
                    "send less in each request",
                )

    def _strings_bytes(self, stretch: Stretch) -> int:
        """Return what the strings take, and remember the field names that later objects will share."""
        total = 0
        for string, following in zip_longest(stretch.strings, stretch.gaps[1:], fillvalue=b""):
            is_field_name = following.lstrip().startswith(b":")
            if not is_field_name:
                total += _string_bytes(string)
            elif string not in self._shared_names:
                total += _string_bytes(string) + _NEW_NAME_BYTES
                if len(self._shared_names) < _SHARED_NAMES and len(string) <= _LONGEST_SHARED_NAME:
                    self._shared_names.add(string)
        return total


def _structure_bytes(structure: bytes) -> int:
    """Return what the objects, lists and numbers take. A whole number from 0 to 99 is shared, and takes nothing."""
    punctuation = sum(size * structure.count(sign) for sign, size in _PUNCTUATION_BYTES.items())
    padded = structure.replace(b"-", b"00")  # Every negative number then has at least three characters.
    unshared_numbers = padded.translate(_NUMBERS_AS_ZEROS).count(b" 000")
    return punctuation + _NUMBER_BYTES * unshared_numbers


def _string_bytes(string: bytes) -> int:
    if len(string) <= 1:  # these are shared too
        return 0
    is_narrow = len(string) <= _LONG_STRING and string.isascii() and string.find(b"\\u") < 0
    if is_narrow:
        return _ASCII_STRING_BYTES + len(string)
    return _WIDE_STRING_BYTES + _WIDE_CHARACTER_BYTES * len(string)
