"""An attention cache (the keys and values of past tokens) that keeps spare room, so that it grows in place.

transformers copies its own cache for every token, and each row of a batch holds all of the instructions.
"""

from typing import Any

from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

_SPARE_TOKENS = 64


def roomy_cache(config: Any) -> Any:
    """Return an empty cache for a model. Layers of special kinds, such as a sliding window, stay as they are."""
    cache = DynamicCache(config=config)
    for index, layer in enumerate(cache.layers):
        if type(layer) is DynamicLayer:
            cache.layers[index] = _RoomyLayer()
    return cache


class _RoomyLayer(DynamicLayer):  # type: ignore[misc]
    """A layer whose keys and values are views of the start of larger buffers."""

    keys: Any
    values: Any
    _key_buffer: Any = None
    _value_buffer: Any = None

    def update(self, keys: Any, values: Any, *arguments: Any, **options: Any) -> Any:
        if not self.get_seq_length():
            return super().update(keys, values, *arguments, **options)
        self.keys, self._key_buffer = _append(self.keys, keys, self._key_buffer)
        self.values, self._value_buffer = _append(self.values, values, self._value_buffer)
        return self.keys, self.values


def _append(cached: Any, new: Any, buffer: Any) -> tuple[Any, Any]:
    """Return the two tensors joined along their tokens, and the buffer whose start the result is."""
    start = cached.shape[-2]
    end = start + new.shape[-2]
    if not _can_grow_in(buffer, cached, end):
        rows_and_heads = cached.shape[:-2]
        buffer = cached.new_empty(*rows_and_heads, end + _SPARE_TOKENS, cached.shape[-1])
        buffer[..., :start, :] = cached
    buffer[..., start:end, :] = new
    return buffer[..., :end, :], buffer


def _can_grow_in(buffer: Any, cached: Any, tokens: int) -> bool:
    if buffer is None:
        return False
    # Dropping a row of the batch gives `cached` other memory.
    same_memory = buffer.data_ptr() == cached.data_ptr()
    same_rows = buffer.shape[0] == cached.shape[0]
    return bool(same_memory and same_rows and buffer.shape[-2] >= tokens)
