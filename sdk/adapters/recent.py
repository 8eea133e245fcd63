"""What adapters remember between calls, within a bound."""

import json
import threading
from collections import OrderedDict
from collections.abc import Hashable
from hashlib import blake2b
from typing import Generic, TypeVar

V = TypeVar("V")


class Recent(Generic[V]):
    """A mapping that forgets what was used longest ago."""

    def __init__(self, most: int):
        self._most, self._lock = most, threading.Lock()
        self._values: OrderedDict[Hashable, V] = OrderedDict()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._values

    def setdefault(self, key: Hashable, default: V) -> V:
        with self._lock:
            value = self._values.setdefault(key, default)
            self._values.move_to_end(key)
            if len(self._values) > self._most:
                self._values.popitem(last=False)
            return value

    def values(self) -> list[V]:
        with self._lock:
            return list(self._values.values())

    def pop(self, key: Hashable) -> V | None:
        with self._lock:
            return self._values.pop(key, None)


def digest(*values: object) -> bytes:
    return blake2b(json.dumps(values, sort_keys=True, default=str).encode(), digest_size=16).digest()
