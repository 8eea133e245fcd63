"""Cut a long run of values into short lists."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

Value = TypeVar("Value")


def batches(values: Iterable[Value], size: int = 500) -> Iterator[list[Value]]:
    """Yield the values in order, `size` at a time. The last list may be shorter, and none is empty."""
    remaining = iter(values)
    while batch := list(islice(remaining, size)):
        yield batch
