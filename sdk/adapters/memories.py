"""mem0: capture what is added to a Memory or an AsyncMemory, and what is changed or deleted there.

A hook reads what its call is about to change, makes the call, and then hands what it read to mem0_changes.py.
"""

import asyncio
import inspect
from dataclasses import dataclass
from typing import Any

from sourcekeep.adapters.mem0_changes import MemoryChanges
from sourcekeep.adapters.mem0_store import SCOPE_KEYS, scope_of
from sourcekeep.adapters.replay_options import Scope
from sourcekeep.adapters.wrapping import Method, T, wrap
from sourcekeep.capture.capture import Capture, shared
from sourcekeep.errors import UsageError


def wrap_mem0(memory: T, capture: Capture | None = None) -> T:
    """Return a stand-in for the memory that captures its changes.

    The subject is the `user_id`, or else the `agent_id`, or else the `run_id`.
    """
    if not hasattr(memory, "vector_store"):
        raise UsageError("wrap_mem0 takes mem0's Memory or AsyncMemory, not its hosted client.")
    changes = MemoryChanges(memory, capture or shared())
    adapter: _SyncAdapter | _AsyncAdapter
    if inspect.iscoroutinefunction(getattr(memory, "add", None)):
        adapter = _AsyncAdapter(changes)
    else:
        adapter = _SyncAdapter(changes)
    hooks: dict[str, Method] = {
        "add": adapter.add,
        "update": adapter.update,
        "delete": adapter.delete,
        "delete_all": adapter.delete_all,
        "reset": adapter.reset,
    }
    return wrap(memory, hooks)


@dataclass(frozen=True)
class _SyncAdapter:
    changes: MemoryChanges

    def add(self, add: Method, /, messages: Any, **options: Any) -> Any:
        with self.changes.adding(messages, options) as options_with_sources:
            return add(messages, **options_with_sources)

    def update(self, update: Method, /, memory_id: str, *args: Any, **kwargs: Any) -> Any:
        before = self.changes.get_memory(memory_id)
        result = update(memory_id, *args, **kwargs)
        self.changes.after_update(before)
        return result

    def delete(self, delete: Method, /, memory_id: str) -> Any:
        before = self.changes.get_memory(memory_id)
        result = delete(memory_id)
        self.changes.after_delete(before)
        return result

    def delete_all(self, delete_all: Method, /, *args: Any, **kwargs: Any) -> Any:
        scope = _scope_in_arguments(args, kwargs)
        before = self.changes.list_memories(scope)
        result = delete_all(*args, **kwargs)
        self.changes.after_delete_all(scope, before)
        return result

    def reset(self, reset: Method, /) -> Any:
        before = self.changes.list_memories({})
        result = reset()
        self.changes.after_delete_all({}, before)
        return result


@dataclass(frozen=True)
class _AsyncAdapter:
    """The vector store blocks, so it is used from a thread, as mem0 itself does."""

    changes: MemoryChanges

    async def add(self, add: Method, /, messages: Any, **options: Any) -> Any:
        with self.changes.adding(messages, options) as options_with_sources:
            return await add(messages, **options_with_sources)

    async def update(self, update: Method, /, memory_id: str, *args: Any, **kwargs: Any) -> Any:
        before = await asyncio.to_thread(self.changes.get_memory, memory_id)
        result = await update(memory_id, *args, **kwargs)
        await asyncio.to_thread(self.changes.after_update, before)
        return result

    async def delete(self, delete: Method, /, memory_id: str) -> Any:
        before = await asyncio.to_thread(self.changes.get_memory, memory_id)
        result = await delete(memory_id)
        await asyncio.to_thread(self.changes.after_delete, before)
        return result

    async def delete_all(self, delete_all: Method, /, *args: Any, **kwargs: Any) -> Any:
        scope = _scope_in_arguments(args, kwargs)
        before = await asyncio.to_thread(self.changes.list_memories, scope)
        result = await delete_all(*args, **kwargs)
        self.changes.after_delete_all(scope, before)
        return result

    async def reset(self, reset: Method, /) -> Any:
        before = await asyncio.to_thread(self.changes.list_memories, {})
        result = await reset()
        self.changes.after_delete_all({}, before)
        return result


def _scope_in_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Scope:
    """Return the scope of a `delete_all`, which takes its ids by position or by name."""
    positional = dict(zip(SCOPE_KEYS, args, strict=False))
    return scope_of(positional | kwargs)
