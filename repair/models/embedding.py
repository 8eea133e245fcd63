"""The steps that local and remote embedders share: cutting a text into windows, and normalising vectors."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sourcekeep.repair.models.protocols import Span

if TYPE_CHECKING:
    from sourcekeep.repair.models.protocols import Vectors

_SMALLEST_LENGTH = 1e-12  # so that a vector of zeros is not divided by zero


def windows(units: Sequence[Span], width: int) -> list[Span]:
    """Return spans that cover a text's units, such as its tokens, with at most `width` units in each.

    They overlap by an eighth, so that a short value is whole in at least one of them.
    """
    if not units:
        return []
    overlap = width // 8
    spans = []
    for first in range(0, max(1, len(units) - overlap), width - overlap):
        last = min(first + width, len(units)) - 1
        spans.append((units[first][0], units[last][1]))
    return spans


def normalised(vectors: "Vectors") -> "Vectors":
    """Return the vectors, one in each row, scaled to length one."""
    import numpy as np

    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, _SMALLEST_LENGTH), np.float32)
