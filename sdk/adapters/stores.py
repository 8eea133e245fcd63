"""LangGraph: capture what is put in a Store, and what is overwritten or deleted there.

A hook reads the items that its call is about to change, makes the call, reads them again, and hands both readings to
store_changes.py. Only the store knows an item's dates, and a deletion does not say what it took.
"""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from sourcekeep.adapters.store_changes import Address, Reading, StoreChanges
from sourcekeep.adapters.wrapping import Hooks, Method, T, wrap
from sourcekeep.capture.capture import Capture, recorder_of, shared
from sourcekeep.errors import UsageError


def wrap_store(store: T, capture: Capture | None = None, subject_at: int = -1) -> T:
    """Return a stand-in for a LangGraph Store that captures its puts and deletes.

    The subject is the label at position `subject_at` of an item's namespace.
    """
    if not hasattr(store, "abatch") or not hasattr(store, "list_namespaces"):
        raise UsageError("wrap_store takes a LangGraph Store.", "for a checkpointer, use wrap_checkpointer")
    adapter = _StoreAdapter(store, capture or shared(), subject_at)
    return wrap(store, adapter.hooks())


class _StoreAdapter:
    def __init__(self, store: Any, capture: Capture, subject_at: int):
        self._store = store
        self._recorder = recorder_of(capture)
        self._changes = StoreChanges(capture, subject_at)

    def hooks(self) -> Hooks:
        return {
            "put": self._write_one,
            "aput": self._awrite_one,
            "delete": self._write_one,
            "adelete": self._awrite_one,
            "batch": self._batch,
            "abatch": self._abatch,
        }

    def _write_one(self, write: Method, /, namespace: Sequence[str], key: object, *args: Any, **kwargs: Any) -> Any:
        addresses = [Address(tuple(namespace), str(key))]
        return self._captured(addresses, partial(write, namespace, key, *args, **kwargs))

    async def _awrite_one(
        self, write: Method, /, namespace: Sequence[str], key: object, *args: Any, **kwargs: Any
    ) -> Any:
        addresses = [Address(tuple(namespace), str(key))]
        return await self._acaptured(addresses, partial(write, namespace, key, *args, **kwargs))

    def _batch(self, batch: Method, /, ops: Iterable[Any]) -> Any:
        ops = list(ops)
        return self._captured(_addresses_written(ops), partial(batch, ops))

    async def _abatch(self, batch: Method, /, ops: Iterable[Any]) -> Any:
        ops = list(ops)
        return await self._acaptured(_addresses_written(ops), partial(batch, ops))

    def _captured(self, addresses: list[Address], write: Method) -> Any:
        """Make a call that writes to these addresses, and capture what it changed."""
        if not addresses:
            return write()
        before: Reading = {}
        with suppress(Exception):  # If the store is down or the address is wrong, the call is about to say so.
            before = self._read(addresses)
        result = write()

        turn = self._changes.take_turn()
        after: Reading = {}
        with self._recorder.errors_as_losses():
            after = self._read(addresses)
        self._changes.record(addresses, before, after, turn)
        return result

    async def _acaptured(self, addresses: list[Address], write: Method) -> Any:
        """Do as `_captured` does, with the store's asynchronous methods."""
        if not addresses:
            return await write()
        before: Reading = {}
        with suppress(Exception):
            before = await self._aread(addresses)
        result = await write()

        # The write has happened, so it is captured even if the caller is cancelled now.
        await asyncio.shield(self._arecord(addresses, before))
        return result

    async def _arecord(self, addresses: list[Address], before: Reading) -> None:
        turn = self._changes.take_turn()
        after: Reading = {}
        with self._recorder.errors_as_losses():
            after = await self._aread(addresses)
        self._changes.record(addresses, before, after, turn)

    def _read(self, addresses: list[Address]) -> Reading:
        items = self._store.batch(_get_ops(addresses))
        return dict(zip(addresses, items, strict=True))

    async def _aread(self, addresses: list[Address]) -> Reading:
        items = await self._store.abatch(_get_ops(addresses))
        return dict(zip(addresses, items, strict=True))


def _addresses_written(ops: list[Any]) -> list[Address]:
    """Return each address that a batch puts to or deletes, once."""
    from langgraph.store.base import PutOp

    addresses = [Address(tuple(op.namespace), str(op.key)) for op in ops if isinstance(op, PutOp)]
    return list(dict.fromkeys(addresses))


def _get_ops(addresses: list[Address]) -> list[Any]:
    """Return the operations that read these addresses without prolonging their items' lives."""
    from langgraph.store.base import GetOp

    return [GetOp(address.namespace, address.key, refresh_ttl=False) for address in addresses]
