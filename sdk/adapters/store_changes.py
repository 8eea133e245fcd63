"""Turn the writes to a LangGraph Store into events and corrections.

A namespace is one history, and each value that is put there is one event. A write to a key:
1. has the server correct every event that still stands for that key, whichever process captured it;
2. records that a value was removed, if one was, so that a replay also drops one that is delivered late;
3. records the new value, if there is one.
"""

import json
import threading
import uuid
from datetime import UTC, datetime
from itertools import count
from typing import Any, NamedTuple

from sourcekeep.adapters import replay_options, store_values
from sourcekeep.adapters.recent import Recent, digest
from sourcekeep.adapters.replay_options import Put, Removed, RemovedItem, StoreItem, as_plain_json
from sourcekeep.capture.capture import Capture, recorder_of
from sourcekeep.capture.recorder import Amendment
from sourcekeep.errors import SourcekeepError

_HISTORY_FAMILY = "store"
_MARKS_FIELD = "sourcekeep"  # Publishing adds it to a value, which the agent may read and put again.
_TURNS_REMEMBERED = 10_000


class Address(NamedTuple):
    """Where an item is in a store."""

    namespace: tuple[str, ...]
    key: str

    @property
    def history(self) -> str:
        """The name of its history, such as `store memories.alice`. LangGraph allows no period inside a label."""
        return f"{_HISTORY_FAMILY} {'.'.join(self.namespace)}"

    @property
    def message_id(self) -> str:
        """What the ids of all its values' events begin with. A key itself may be long, or hold a `#`."""
        return digest(self.key).hex()


Item = Any  # LangGraph's Item
Reading = dict[Address, Item | None]


class StoreChanges:
    """Captures the changes to one store. No method raises: a failure is reported as a loss."""

    def __init__(self, capture: Capture, subject_at: int):
        self._capture = capture
        self._recorder = recorder_of(capture)
        self._subject_at = subject_at
        self._lock = threading.Lock()
        self._turns = count()
        self._last_turns: Recent[int] = Recent(_TURNS_REMEMBERED)  # by address

    def take_turn(self) -> int:
        """Return a number that orders the readings of concurrent writers. Take it between a write and its reading."""
        with self._lock:
            return next(self._turns)

    def record(self, addresses: list[Address], before: Reading, after: Reading, turn: int) -> None:
        """Capture the writes to these addresses, except where a later reading has been captured already."""
        with self._lock:
            for address in addresses:
                last_turn = max(turn, self._last_turns.pop(address) or 0)
                self._last_turns.setdefault(address, last_turn)
                if turn == last_turn:
                    with self._recorder.errors_as_losses():
                        self._record_write(address, before.get(address), after.get(address))

    def _record_write(self, address: Address, old: Item | None, new: Item | None) -> None:
        old_subject = self._subject_of(address, old or new)
        if old_subject:
            # Step 1. The ledger may hold a value that the store has lost, so this is done even if there was none.
            self._recorder.amend(old_subject, address.history, Amendment(message=address.message_id, turns=[]))
            if old or not new:  # Step 2.
                self._record_removal(address, old, old_subject)
        if new:  # Step 3.
            self._record_value(address, new)

    def _record_removal(self, address: Address, old: Item | None, subject: str) -> None:
        removed = RemovedItem(namespace=list(address.namespace), key=address.key, created_at=None)
        if old:
            removed["created_at"] = _in_iso(old.created_at)
        extra = {replay_options.FIELD: Removed(removed=removed)}
        self._capture.record("", subject=subject, history=address.history, role="system", extra=extra)

    def _record_value(self, address: Address, item: Item) -> None:
        subject = self._subject_of(address, item)
        if not subject:
            raise SourcekeepError("a namespace has no label at the position that subject_at names")
        value = as_plain_json(item.value)
        value.pop(_MARKS_FIELD, None)
        stored = StoreItem(
            namespace=list(address.namespace),
            key=address.key,
            value=value,
            created_at=_in_iso(item.created_at),
            updated_at=_in_iso(item.updated_at),
        )
        self._capture.record(
            store_values.text_of(value) or json.dumps(value),  # The server corrects no event that has no text.
            subject=subject,
            history=address.history,
            role="assistant",
            id=f"{address.message_id}#{uuid.uuid4().hex}",
            extra={replay_options.FIELD: Put(put=stored)},
        )

    def _subject_of(self, address: Address, item: Item | None) -> str | None:
        value = {}
        if item:
            value = item.value
        return store_values.subject_of(address.namespace, value, self._subject_at)


def _in_iso(time: datetime) -> str:
    """Return one of a store's times in ISO 8601. SQLite gives them in UTC, without saying so."""
    if time.tzinfo is None:
        time = time.replace(tzinfo=UTC)
    return time.isoformat()
