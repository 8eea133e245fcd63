"""Count the items of a CBOR value without building them, since one byte can stand for a whole object."""

_STRINGS = (2, 3)  # the major types whose argument is a number of bytes that follow
_ARGUMENT_BYTES = {24: 1, 25: 2, 26: 4, 27: 8}
_LARGEST_INLINE_ARGUMENT = 23


def too_many_items(data: bytes, limit: int) -> bool:
    """Tell whether the data has over `limit` item heads (RFC 8949, section 3)."""
    at = 0
    for _ in range(limit + 1):
        if at >= len(data):
            return False
        major_type, extra = divmod(data[at], 32)
        width = _ARGUMENT_BYTES.get(extra, 0)
        at += 1 + width
        if major_type in _STRINGS:
            at += extra if extra <= _LARGEST_INLINE_ARGUMENT else int.from_bytes(data[at - width : at])
    return True
