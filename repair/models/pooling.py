"""Turn a model's vector for each token into one vector for each text, as sentence-transformers does. No I/O."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Step = Callable[[Array], Array]  # takes and gives one row for each text
PoolingMode = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


@dataclass(frozen=True)
class Pooling:
    """The vectors of all the modes are joined end to end, and then go through the steps in order."""

    modes: tuple[PoolingMode, ...]
    steps: tuple[Step, ...] = ()

    def apply(self, states: Array, mask: Array) -> Array:
        """Return one vector for each text. `mask` is 0 for padding, which must be on the right."""
        weights = mask.astype(np.float32)
        vectors = np.concatenate([_pool(mode, states, weights) for mode in self.modes], axis=1)
        for step in self.steps:
            vectors = step(vectors)
        return vectors


@dataclass(frozen=True)
class Dense:
    """A linear layer, and its activation."""

    weight: Array
    bias: Array | None
    activation: Step

    def __call__(self, vectors: Array) -> Array:
        """Return the layer's output for each row."""
        projected = vectors @ self.weight.T
        if self.bias is not None:
            projected += self.bias
        return self.activation(projected)


def _pool(mode: PoolingMode, states: Array, weights: Array) -> Any:
    if mode == "cls":
        return states[:, 0]
    if mode == "lasttoken":
        last_positions = np.count_nonzero(weights, axis=1) - 1
        return states[np.arange(len(states)), last_positions]
    if mode == "max":
        return np.where(weights[:, :, None] > 0, states, -np.inf).max(axis=1)

    if mode == "weightedmean":  # A token weighs as much as its position.
        weights = weights * np.cumsum(weights, axis=1)
    divisors = np.maximum(weights.sum(axis=1, keepdims=True), 1)
    if mode == "mean_sqrt_len_tokens":
        divisors = np.sqrt(divisors)
    return np.einsum("btd,bt->bd", states, weights) / divisors
