"""Say what is wrong with a value that pydantic refused, without quoting it."""

from pydantic import ValidationError


def describe(error: ValidationError) -> str:
    """Each fault with its place, and without the value, which may be content."""
    faults = []
    for fault in error.errors()[:5]:
        message = "unknown name" if fault["type"] == "extra_forbidden" else fault["msg"].removeprefix("Value error, ")
        place = ".".join(map(str, fault["loc"]))
        faults.append(f"{place}: {message[0].lower()}{message[1:]}" if place else message)
    return "; ".join(faults)
