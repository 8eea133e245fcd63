"""The OpenAI Agents SDK: capture what is added to a Session, and what is taken out of it."""

from contextlib import suppress
from typing import Any

from sourcekeep.adapters import messages
from sourcekeep.adapters.wrapping import Hooks, Method, T, wrap
from sourcekeep.capture.capture import Capture, recorder_of, shared
from sourcekeep.capture.recorder import Amendment
from sourcekeep.errors import UsageError


def wrap_session(session: T, capture: Capture | None = None, *, subject: str, history: str | None = None) -> T:
    """Return a stand-in for the session that captures its items. The history defaults to the session's id."""
    if subject is None or not str(subject).strip():
        raise UsageError("A session's items name no user, so it needs a subject.", "pass subject=")
    adapter = _SessionAdapter(session, capture or shared(), subject=subject, history=history)
    return wrap(session, adapter.hooks())


class _SessionAdapter:
    def __init__(self, session: Any, capture: Capture, *, subject: str, history: str | None):
        self._session = session
        self._capture = capture
        self._recorder = recorder_of(capture)
        self._subject = subject
        self._history_name = history

    def hooks(self) -> Hooks:
        return {
            "add_items": self._add_items,
            "_add_items_with_generation": self._add_items,  # The Runner adds to a compacting session through this.
            "pop_item": self._pop_item,
            "clear_session": self._clear_session,
        }

    async def _add_items(self, add_items: Method, /, items: list[Any], *args: Any, **kwargs: Any) -> Any:
        result = await add_items(items, *args, **kwargs)  # This comes first, since the Runner repeats a failed add.
        for item in items:
            with self._recorder.errors_as_losses():
                messages.record(self._capture, item, subject=self._subject, history=self._history())
        return result

    async def _pop_item(self, pop_item: Method, /, *args: Any, **kwargs: Any) -> Any:
        """Popping undoes a turn, so it corrects the turn's events. Items have no ids: the server finds them."""
        item = await pop_item(*args, **kwargs)
        if item is not None:
            with self._recorder.errors_as_losses():
                undone = Amendment(turns=messages.amendment_turns(item))
                self._recorder.amend(self._subject, self._history(), undone)
        return item

    async def _clear_session(self, clear_session: Method, /, *args: Any, **kwargs: Any) -> Any:
        history = None
        with suppress(ValueError):  # A session that a server keeps has no id before its first use, or once cleared.
            history = self._history()
        result = await clear_session(*args, **kwargs)
        if history:
            self._recorder.report_deletion(self._subject, history)
        return result

    def _history(self) -> str:
        """Read the session's id anew each time: one that a server keeps has none until it is first used."""
        return self._history_name or str(self._session.session_id)
