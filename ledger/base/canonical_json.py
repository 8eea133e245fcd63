"""The one spelling of a JSON value that is hashed or signed."""

import orjson


def canonical(value: object) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
