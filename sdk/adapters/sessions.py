"""The OpenAI Agents SDK: capture what is added to a Session."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sourcekeep.adapters import messages
from sourcekeep.adapters.wrapping import T, harmless, wrap
from sourcekeep.capture.capture import Capture, shared
from sourcekeep.errors import UsageError


def wrap_session(session: T, capture: Capture | None = None, *, subject: str, history: str | None = None) -> T:
    """The same session, captured. The history is named for the session's id, unless it is given."""
    if subject is None or not str(subject).strip():
        raise UsageError("A session's items name no user, so it needs a subject.", "pass subject=")
    hooks = _Session(session, capture or shared(), subject, history)
    # The Runner adds to a compacting session through the private method.
    adding = dict.fromkeys(("add_items", "_add_items_with_generation"), hooks.add)
    return wrap(session, {**adding, "pop_item": hooks.pop, "clear_session": hooks.clear})


class _Session:
    def __init__(self, session: Any, capture: Capture, subject: str, history: str | None):
        self._session, self._capture, self._subject, self._named = session, capture, subject, history

    async def add(self, add: Callable[..., Any], items: list[Any], *args: Any, **kwargs: Any) -> Any:
        result = await add(items, *args, **kwargs)  # first, since the Runner repeats an add that failed
        for item in items:
            with harmless(self._capture):
                messages.record(self._capture, item, self._subject, self._history())
        return result

    async def pop(self, pop: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Popping undoes a turn, so it corrects the turn's events. Items have no ids: the server finds them."""
        item = await pop(*args, **kwargs)
        with harmless(self._capture):
            if item is not None:
                self._capture._amend(self._subject, self._history(), turns=list(map(tuple, messages.spoken(item))))
        return item

    async def clear(self, clear: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        history = None
        with suppress(ValueError):  # a session that a server keeps has no id before its first use, or after this
            history = self._history()
        result = await clear(*args, **kwargs)
        if history:
            self._capture._deleted(self._subject, history)
        return result

    def _history(self) -> str:
        """Read late: a session that a server keeps has no id until it is first used."""
        return self._named or str(self._session.session_id)
