"""Name a few of many things in a message."""

_SHOWN = 3


def first_few(names: list[str]) -> str:
    """Join the first names with commas, and count the others."""
    shown = ", ".join(names[:_SHOWN])
    if len(names) <= _SHOWN:
        return shown
    return f"{shown} and {len(names) - _SHOWN:,} more"
