"""Count the items of a CBOR value without building them, since one byte can stand for a whole object."""

_STRING_TYPES = (2, 3)  # the major types whose argument is the number of bytes that follow
_LARGEST_INLINE_ARGUMENT = 23
_ARGUMENT_WIDTHS = {24: 1, 25: 2, 26: 4, 27: 8}  # in bytes, by the additional information of an item's head


def too_many_items(data: bytes, limit: int) -> bool:
    """Tell whether the data has over `limit` item heads (RFC 8949, section 3)."""
    offset = 0
    for _ in range(limit + 1):
        if offset >= len(data):
            return False
        major_type, additional_information = divmod(data[offset], 32)
        argument_width = _ARGUMENT_WIDTHS.get(additional_information, 0)
        offset += 1 + argument_width
        if major_type not in _STRING_TYPES:
            continue
        # Skip the string's bytes, which are not heads.
        if additional_information <= _LARGEST_INLINE_ARGUMENT:
            offset += additional_information
        else:
            offset += int.from_bytes(data[offset - argument_width : offset])
    return True
