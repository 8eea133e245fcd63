"""Track which model really answered a job's calls. A server can put another model behind a name without notice."""

import threading

from sourcekeep.errors import Stopped


class ModelChanged(Stopped):
    """Another model has begun to answer under a name from the settings."""

    def __init__(self, name: str, before: str, now: str):
        super().__init__(
            "recipe_changed",
            f"The model '{name}' was {before}, and is now {now}. Their work is not mixed.",
            "put the old model back or, to build everything with the new one: sourcekeep repair STORE",
        )


class Answerers:
    """The models that have answered under each name from the settings. Threads may share it."""

    def __init__(self) -> None:
        self._by_name: dict[str, list[str]] = {}
        self._lock = threading.Lock()

    def note(self, name: str, answerer: str) -> None:
        """Record that a model answered under this name. Raise ModelChanged if another one answered first."""
        with self._lock:
            answerers = self._by_name.setdefault(name, [])
            if answerer not in answerers:
                answerers.append(answerer)
        if answerer != answerers[0]:
            raise ModelChanged(name, before=answerers[0], now=answerer)

    def first(self, name: str) -> str | None:
        """Return the model that answered first under this name, or None if none has."""
        with self._lock:
            if name not in self._by_name:
                return None
            return self._by_name[name][0]

    def by_name(self) -> dict[str, list[str]]:
        """Return a copy of each name's models, in the order in which they first answered."""
        with self._lock:
            return {name: list(answerers) for name, answerers in self._by_name.items()}
