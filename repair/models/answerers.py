"""What really answered a job's calls. A server can put another model behind a name without a word."""

import threading

from sourcekeep.errors import Stopped


class ModelChanged(Stopped):
    def __init__(self, name: str, before: str, now: str):
        super().__init__(
            "recipe_changed",
            f"The model '{name}' was {before}, and is now {now}. Their work is not mixed.",
            "put the old model back or, to build everything with the new one: sourcekeep repair STORE",
        )


class Answerers:
    def __init__(self) -> None:
        self._seen: dict[str, list[str]] = {}
        self._lock = threading.Lock()

    def note(self, name: str, answerer: str) -> None:
        """Raise if something else has answered under this name of the settings."""
        with self._lock:
            seen = self._seen.setdefault(name, [])
            if answerer not in seen:
                seen.append(answerer)
        if answerer != seen[0]:
            raise ModelChanged(name, seen[0], answerer)

    def first(self, name: str) -> str | None:
        return next(iter(self.by_name().get(name, ())), None)

    def by_name(self) -> dict[str, list[str]]:
        with self._lock:
            return {name: list(seen) for name, seen in self._seen.items()}
