"""mem0: capture what is added to a Memory or an AsyncMemory, and turn its changes into corrections.

A correction overrides a whole event, and one event may have yielded several memories. So a change to one memory:
1. restates every other memory that shares a source with it, and links each to its restatement;
2. overrides all of its own sources: the first with its new text, if it has one, and the rest with nothing;
3. has the server take the old fact out of any other event that says it, such as a source that was not recorded.
"""

import asyncio
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sourcekeep.adapters import messages as chat
from sourcekeep.adapters.recent import Recent, digest
from sourcekeep.adapters.wrapping import T, harmless, wrap
from sourcekeep.capture.capture import Capture, shared
from sourcekeep.errors import UsageError

_SCOPE = ("user_id", "agent_id", "run_id")
_FIRST_LISTING = 1000
_FAMILY = "mem0"  # begins the name of each of its histories
Method = Callable[..., Any]
Source = tuple[str | None, str]  # an event's history, which a captured event's unique id does not need, and its id


def wrap_mem0(memory: T, capture: Capture | None = None) -> T:
    """The same memory, captured. The subject is the `user_id`, or else the `agent_id`, or else the `run_id`."""
    if not hasattr(memory, "vector_store"):
        raise UsageError("wrap_mem0 takes mem0's Memory or AsyncMemory, not its hosted client.")
    kind = _Awaiting if inspect.iscoroutinefunction(getattr(memory, "add", None)) else _Blocking
    hooks = kind(_Changes(memory, capture or shared()))
    return wrap(memory, {name: getattr(hooks, name) for name in ("add", "update", "delete", "delete_all", "reset")})


@dataclass(frozen=True)
class _Stored:
    id: str
    payload: Mapping[str, Any]

    @property
    def scope(self) -> dict[str, str]:
        return _scope(self.payload)

    @property
    def sources(self) -> list[Source]:
        ids, histories = _source_ids(self.payload), self.payload.get("source_histories") or []
        return [(histories[at] or None if len(histories) == len(ids) else None, each) for at, each in enumerate(ids)]


class _Changes:
    """No method raises."""

    def __init__(self, memory: Any, capture: Capture):
        self._memory, self._capture, self._lock = memory, capture, threading.Lock()
        self._failed_adds: Recent[list[str]] = Recent(1000)
        self._scopes: Recent[dict[str, str]] = Recent(100_000)  # that were added to; some have yielded no memory

    @contextmanager
    def adding(self, messages: Any, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Gives the options, with the source ids. The history is kept even if mem0 fails, and a retry cites it."""
        key, ids, scope = b"", [], _scope(options)
        with harmless(self._capture):
            if scope:  # otherwise mem0 is about to say what is wrong
                key = digest(scope, messages)
                self._scopes.setdefault(_place(scope), scope)
                ids = self._failed_adds.pop(key) or self._record(messages, scope)
                metadata = options.get("metadata") or {}
                options = options | {"metadata": {**metadata, "source_ids": [*_source_ids(metadata), *ids]}}
        try:
            yield options
        except BaseException:
            self._failed_adds.setdefault(key, ids)
            raise

    def get(self, memory_id: str) -> _Stored | None:
        with harmless(self._capture):
            found = self._memory.vector_store.get(vector_id=memory_id)
            return _Stored(memory_id, dict(found.payload)) if found else None
        return None

    def in_scope(self, scope: dict[str, str]) -> list[_Stored]:
        """mem0's stores have no paging. An empty scope takes in everything."""
        most = _FIRST_LISTING
        with harmless(self._capture):
            while True:
                found = self._memory.vector_store.list(filters=scope or None, top_k=most) or []
                found = found[0] if found and isinstance(found[0], list | tuple) else found
                if len(found) < most:
                    return [_Stored(str(each.id), dict(each.payload)) for each in found]
                most *= 4
        return []

    def updated(self, before: _Stored | None) -> None:
        with harmless(self._capture), self._lock:
            if before and (after := self.get(before.id)) and after.payload.get("data") != before.payload.get("data"):
                sources = list(dict.fromkeys(before.sources + after.sources))
                self._restate_others(before, sources)
                self._retract_fact(before, source_known=bool(sources))
                event_id = self._state(after, sources[0] if sources else None)
                self._retract(before, sources[1:])
                self._link(after, [(None, event_id)] if event_id else sources)

    def deleted(self, before: _Stored | None) -> None:
        with harmless(self._capture), self._lock:
            if before:
                self._restate_others(before, before.sources)
                self._retract(before, before.sources)
                self._retract_fact(before, source_known=bool(before.sources), request_erasure=not before.sources)

    def all_deleted(self, scope: dict[str, str], before: list[_Stored]) -> None:
        """For `delete_all` and, with an empty scope, for `reset`."""
        with harmless(self._capture):
            before = [memory for memory in before if memory.scope]
            for memory in before:
                self._retract_outside(memory)
            if scope.keys() == {"user_id"}:
                self._capture._deleted(scope["user_id"], None, _FAMILY)
                return
            # Part of a person's memory, or of several people's, must not erase anyone whole.
            added_to = [each for each in self._scopes.values() if scope.items() <= each.items()]
            scopes = filter(None, [*(memory.scope for memory in before), *added_to, scope])
            for subject, history in dict.fromkeys(map(_place, scopes)):
                self._capture._deleted(subject, history)

    def _retract_outside(self, memory: _Stored) -> None:
        """Its source may lie outside mem0's own histories: it was published there, or came before the capture."""
        if not memory.sources:
            self._retract_fact(memory, source_known=False)
        elif any(history for history, _ in memory.sources):
            self._retract(memory, memory.sources)

    def _record(self, messages: Any, scope: dict[str, str]) -> list[str]:
        ids: list[str] = []
        for message in messages if isinstance(messages, list) else [messages]:
            with harmless(self._capture):
                ids += chat.record(self._capture, message, *_place(scope))
        return ids

    def _restate_others(self, changed: _Stored, sources: list[Source]) -> None:
        if not sources:
            return
        for other in self.in_scope(dict(list(changed.scope.items())[:1])):
            common = [source for source in other.sources if source in sources]
            if common and other.id != changed.id and (event_id := self._state(other, common[0], restates=True)):
                self._link(other, [(None, event_id), *(source for source in other.sources if source not in common)])

    def _state(self, memory: _Stored, corrects: Source | None, *, restates: bool = False) -> str | None:
        subject, history = _place(memory.scope)
        speaker = memory.payload.get("role") or memory.payload.get("attributed_to")
        return self._capture.record(
            memory.payload.get("data", ""),
            subject=subject,
            history=corrects[0] if corrects else history,
            role=chat.role_of(speaker or ("user" if "user_id" in memory.scope else "assistant")),
            corrects=corrects[1] if corrects else None,
            extra={"mem0_id": memory.id, "restates": restates or None},
        )

    def _retract(self, memory: _Stored, sources: list[Source]) -> None:
        for history, source in sources:
            self._capture.record("", subject=_subject(memory.scope), history=history, role="system", corrects=source)

    def _retract_fact(self, memory: _Stored, **how: bool) -> None:
        self._capture._amend(_subject(memory.scope), None, fact=memory.payload.get("data", ""), **how)

    def _link(self, memory: _Stored, sources: list[Source]) -> None:
        """Through the store, since mem0's own update would embed the text again and log a change."""
        with harmless(self._capture):
            if fresh := self.get(memory.id):
                payload = {**fresh.payload, "source_ids": [source for _, source in sources]}
                if "source_histories" in payload:
                    payload["source_histories"] = [history or "" for history, _ in sources]
                self._memory.vector_store.update(vector_id=memory.id, vector=None, payload=payload)


@dataclass(frozen=True)
class _Blocking:
    changes: _Changes

    def add(self, add: Method, /, messages: Any, **options: Any) -> Any:
        with self.changes.adding(messages, options) as cited:
            return add(messages, **cited)

    def update(self, update: Method, /, memory_id: str, *args: Any, **kwargs: Any) -> Any:
        before, result = self.changes.get(memory_id), update(memory_id, *args, **kwargs)
        self.changes.updated(before)
        return result

    def delete(self, delete: Method, /, memory_id: str) -> Any:
        before, result = self.changes.get(memory_id), delete(memory_id)
        self.changes.deleted(before)
        return result

    def delete_all(self, delete_all: Method, /, *args: Any, **kwargs: Any) -> Any:
        scope = _scope(dict(zip(_SCOPE, args, strict=False)) | kwargs)
        before, result = self.changes.in_scope(scope), delete_all(*args, **kwargs)
        self.changes.all_deleted(scope, before)
        return result

    def reset(self, reset: Method, /) -> Any:
        before, result = self.changes.in_scope({}), reset()
        self.changes.all_deleted({}, before)
        return result


@dataclass(frozen=True)
class _Awaiting:
    """The vector store blocks, so it is used from a thread, as mem0 itself does."""

    changes: _Changes

    async def add(self, add: Method, /, messages: Any, **options: Any) -> Any:
        with self.changes.adding(messages, options) as cited:
            return await add(messages, **cited)

    async def update(self, update: Method, /, memory_id: str, *args: Any, **kwargs: Any) -> Any:
        before, result = await asyncio.to_thread(self.changes.get, memory_id), await update(memory_id, *args, **kwargs)
        await asyncio.to_thread(self.changes.updated, before)
        return result

    async def delete(self, delete: Method, /, memory_id: str) -> Any:
        before, result = await asyncio.to_thread(self.changes.get, memory_id), await delete(memory_id)
        await asyncio.to_thread(self.changes.deleted, before)
        return result

    async def delete_all(self, delete_all: Method, /, *args: Any, **kwargs: Any) -> Any:
        scope = _scope(dict(zip(_SCOPE, args, strict=False)) | kwargs)
        before, result = await asyncio.to_thread(self.changes.in_scope, scope), await delete_all(*args, **kwargs)
        self.changes.all_deleted(scope, before)
        return result

    async def reset(self, reset: Method, /) -> Any:
        before, result = await asyncio.to_thread(self.changes.in_scope, {}), await reset()
        self.changes.all_deleted({}, before)
        return result


def _scope(fields: Mapping[str, Any]) -> dict[str, str]:
    return {key: value for key in _SCOPE if fields.get(key) is not None and (value := str(fields[key]).strip())}


def _subject(scope: dict[str, str]) -> str:
    return next(iter(scope.values()))


def _place(scope: dict[str, str]) -> tuple[str, str]:
    """The subject and the history."""
    parts = (f"{key.removesuffix('_id')}={value}" for key, value in scope.items() if key != "user_id")
    return _subject(scope), " ".join([_FAMILY, *parts])


def _source_ids(fields: Mapping[str, Any]) -> list[str]:
    ids = fields.get("source_ids") or []
    return list(map(str, ids if isinstance(ids, list | tuple) else [ids]))
