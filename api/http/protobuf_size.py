"""Count the messages in protobuf before it is parsed. An empty one has two bytes, and takes hundreds in memory.

The library has no such limit. The encoding is described at https://protobuf.dev/programming-guides/encoding/.
"""

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError

_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type
_LONGEST_VARINT = 10
_FIELDS_A_MESSAGE = 5  # This bounds the time that counting takes.


def has_more_messages(data: bytes, descriptor: Descriptor, limit: int) -> bool:
    """Return whether a message holds over `limit` others, at any depth. Raises DecodeError if it is malformed."""
    messages = 0
    fields = 0
    unread = [(descriptor, 0, len(data))]
    while unread:
        descriptor, position, end = unread.pop()
        while position < end:
            tag, position = _read_varint(data, position)
            start, position = _value_bounds(data, position, wire_type=tag & 7)
            if position > end:
                raise DecodeError
            field = descriptor.fields_by_number.get(tag >> 3)
            if field and field.message_type:
                unread.append((field.message_type, start, position))
                messages += 1
            fields += 1
            if messages > limit or fields > limit * _FIELDS_A_MESSAGE:
                return True
    return False


def _value_bounds(data: bytes, position: int, wire_type: int) -> tuple[int, int]:
    """Return where the value that follows a field's tag begins and ends."""
    if wire_type in _FIXED_BYTES:
        return position, position + _FIXED_BYTES[wire_type]
    number, after = _read_varint(data, position)
    if wire_type == _VARINT:
        return position, after
    if wire_type == _LENGTH_DELIMITED:
        return after, after + number
    raise DecodeError


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    """Return the number that begins at a position, and the position after it."""
    number = 0
    for index, byte in enumerate(data[position : position + _LONGEST_VARINT]):
        number |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return number, position + index + 1
    raise DecodeError
