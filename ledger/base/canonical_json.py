"""The one spelling of a JSON value that is hashed or signed."""

import orjson


def canonical(value: object) -> bytes:
    """Return the value as JSON in UTF-8, with sorted keys and no spaces."""
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
