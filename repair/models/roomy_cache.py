"""A cache of keys and values that grows in place.

transformers copies its own for every token, and each row of a batch holds all of the instructions.
"""

from typing import Any

from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

_SPARE_TOKENS = 64


def roomy_cache(config: Any) -> Any:
    """Layers of other kinds, such as those with a sliding window, stay as they are."""
    cache = DynamicCache(config=config)
    cache.layers = [_Layer() if type(layer) is DynamicLayer else layer for layer in cache.layers]
    return cache


class _Layer(DynamicLayer):  # type: ignore[misc]
    keys: Any
    values: Any
    _rooms: tuple[Any, Any] = None, None

    def update(self, keys: Any, values: Any, *arguments: Any, **options: Any) -> Any:
        if not self.get_seq_length():
            return super().update(keys, values, *arguments, **options)
        self.keys, key_room = _appended(self.keys, keys, self._rooms[0])
        self.values, value_room = _appended(self.values, values, self._rooms[1])
        self._rooms = key_room, value_room
        return self.keys, self.values


def _appended(held: Any, new: Any, room: Any) -> tuple[Any, Any]:
    """Both together, and the larger tensor whose start they are. Dropping a row gives `held` other memory."""
    start, end = held.shape[-2], held.shape[-2] + new.shape[-2]
    if room is None or room.data_ptr() != held.data_ptr() or room.shape[0] != held.shape[0] or room.shape[-2] < end:
        room = held.new_empty(*held.shape[:-2], end + _SPARE_TOKENS, held.shape[-1])
        room[..., :start, :] = held
    room[..., start:end, :] = new
    return room[..., :end, :], room
