"""Say what is wrong with a value that pydantic refused, without quoting it."""

from pydantic import ValidationError

_MOST_FAULTS = 5


def describe(error: ValidationError) -> str:
    """Return the first few faults on one line, each with its place. The value is left out, since it may be content."""
    descriptions = []
    for fault in error.errors()[:_MOST_FAULTS]:
        message = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            message = "unknown name"
        place = ".".join(map(str, fault["loc"]))
        if place:
            message = f"{place}: {message[0].lower()}{message[1:]}"
        descriptions.append(message)
    return "; ".join(descriptions)
