"""What adapters remember between calls, within a bound."""

import json
import threading
from collections import OrderedDict
from collections.abc import Hashable
from hashlib import blake2b
from typing import Generic, TypeVar

V = TypeVar("V")


class Recent(Generic[V]):
    """A mapping that forgets what was used longest ago. It is safe to share between threads."""

    def __init__(self, max_size: int):
        self._max_size = max_size
        self._lock = threading.Lock()
        self._values: OrderedDict[Hashable, V] = OrderedDict()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._values

    def setdefault(self, key: Hashable, default: V) -> V:
        """Return the key's value, after storing `default` if it had none. This counts as a use."""
        with self._lock:
            value = self._values.setdefault(key, default)
            self._values.move_to_end(key)
            if len(self._values) > self._max_size:
                self._values.popitem(last=False)
            return value

    def values(self) -> list[V]:
        """Return a copy of the values, beginning with the one that was used longest ago."""
        with self._lock:
            return list(self._values.values())

    def pop(self, key: Hashable) -> V | None:
        """Remove the key and return its value, or None if it has none."""
        with self._lock:
            return self._values.pop(key, None)


def digest(*values: object) -> bytes:
    """Return a short hash by which these values can be known again without keeping them."""
    text = json.dumps(values, sort_keys=True, default=str)
    return blake2b(text.encode(), digest_size=16).digest()
