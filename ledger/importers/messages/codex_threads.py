"""What becomes of the turns of a Codex rollout: which ones a fork took from its parent, and which were rolled back."""

import math
import re
from collections import Counter, deque
from collections.abc import Iterator
from typing import NamedTuple

from sourcekeep.ledger.histories.event_records import Origin, Record
from sourcekeep.ledger.importers.fields import Json, JsonObject

_UUID_7 = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")
_EARLIEST, _LATEST = 1.6e9, 4e9  # the years 2020 and 2096; an id from outside them only looks like one
TURN_ENDS = ("task_complete", "turn_complete", "turn_aborted")
TURN_STARTS = ("task_started", "turn_started")
_REPLAY_GAP_SECONDS = 2  # A fork writes its parent's lines in one go.
_CLOCK_SLACK_SECONDS = 5  # between a turn's id and the time on its first line
_WINDOW_BYTES = 16 << 20  # how far back a rollback can still mark what it undoes


class Standing(NamedTuple):
    """Where a line stands in its rollout."""

    turn_id: str | None  # given only if it is a UUID of version 7, and so unique and dated
    inherited_from: tuple[str, ...]  # the sessions that it may have been copied from; none if it is the rollout's own


class Lineage:
    """Follows a rollout's lines, and tells its own from those that it replays under new times."""

    def __init__(self, session: JsonObject):
        parent = session.get("forked_from_id")
        self._first_own_ordinal = session.get("subagent_history_start_ordinal")
        if not parent and self._first_own_ordinal is not None:
            parent = session.get("parent_thread_id")
        self.ancestors: tuple[str, ...] = (str(parent),) if parent else ()

        self._session_id = session.get("id")
        self._began = _time_in(self._session_id)
        self._is_replaying = bool(parent) and not session.get("history_base")  # Such a fork refers to its parent.
        self._last_time: float | None = None
        self._turn_id: str | None = None
        self._counts: Counter[tuple[str, str]] = Counter()  # by the start that they count from, and by role

    @property
    def standing(self) -> Standing:
        """That of the last line."""
        return Standing(self._turn_id, self.ancestors if self._is_replaying else ())

    def follow(self, line: JsonObject, payload: JsonObject, time: float | None) -> None:
        """Take in the next line. Its time matters only while there are ancestors."""
        is_header = line.get("type") == "session_meta"
        parent = payload.get("forked_from_id")
        if is_header and parent and str(parent) not in self.ancestors:
            self.ancestors += (str(parent),)
        if payload.get("type") in TURN_ENDS:
            self._turn_id = None
        elif payload.get("type") in TURN_STARTS or line.get("type") == "turn_context":
            turn_id = payload.get("turn_id")
            self._turn_id = turn_id if _time_in(turn_id) else None
        if self.ancestors:
            self._is_replaying = self._replays(line, time)
            self._last_time = time or self._last_time

    def _replays(self, line: JsonObject, time: float | None) -> bool:
        """Return whether a fork's line is its parent's, by the surest sign that this version of Codex gives."""
        ordinal = line.get("ordinal")
        if isinstance(ordinal, int) and isinstance(self._first_own_ordinal, int):
            return ordinal < self._first_own_ordinal
        turn_time = _time_in(self._turn_id)
        if turn_time and self._began:
            return turn_time < self._began
        if time is None or self._last_time is None:
            return self._is_replaying
        return self._is_replaying and time - self._last_time <= _REPLAY_GAP_SECONDS

    def give_origin(self, record: Record, standing: Standing) -> None:
        """Say where else a record may be. An inherited one gets an id that all copies know, and the time in that id."""
        logged = math.inf if record.time is None else record.time
        start = standing.turn_id or self._first_session(standing, logged)
        start_time = _time_in(start)
        if start is None or start_time is None:
            if standing.inherited_from:
                record.origin = Origin(latest=logged, histories=standing.inherited_from)
            return

        self._counts[start, record.role] += 1
        shared_id = f"{start}.{record.role}-{self._counts[start, record.role]}"
        if not standing.inherited_from:
            record.origin = Origin(start_time - _CLOCK_SLACK_SECONDS, start_time, shared_id=shared_id)
            return
        record.origin = Origin(
            earliest=start_time - _CLOCK_SLACK_SECONDS,
            latest=max(logged, start_time),
            shared_id=shared_id,
            former_id=record.id,
            histories=standing.inherited_from,
        )
        record.id = shared_id
        record.time = start_time

    def _first_session(self, standing: Standing, logged: float) -> str | None:
        """Return the id of the family's first session, from whose start the lines outside a known turn are counted.

        A fork's own lines are not counted, since its parent may have gone on with others.
        """
        if self.ancestors and not standing.inherited_from:
            return None
        first = standing.inherited_from[-1] if standing.inherited_from else self._session_id
        began = _time_in(first)
        if began is None or began > logged + _CLOCK_SLACK_SECONDS:
            return None
        return str(first)


class Thread:
    """A rollout's latest records, which must wait because a rollback puts them on a side branch."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[Record, bool]] = deque()  # each with whether it is a prompt
        self._bytes = 0
        self._has_released = False

    def add(self, record: Record, *, is_prompt: bool) -> Iterator[Record]:
        """Take in a record, and yield those that are now too far back to wait."""
        self._waiting.append((record, is_prompt))
        self._bytes += len(record.original)
        while self._bytes > _WINDOW_BYTES:
            oldest, _ = self._waiting.popleft()
            self._bytes -= len(oldest.original)
            self._has_released = True
            yield oldest

    def roll_back(self, turns: int) -> bool:
        """Put the last prompts on a side branch, with all that follows them. Return False if some are too far back."""
        live = [(record, is_prompt) for record, is_prompt in self._waiting if record.branch is None]
        prompts = [index for index, (_, is_prompt) in enumerate(live) if is_prompt]
        reaches_further = turns > len(prompts) and self._has_released
        if reaches_further:
            undone = live
        elif turns > 0 and prompts:
            undone = live[prompts[-turns:][0] :]
        else:
            undone = []

        for record, _ in undone:
            first, _ = undone[0]
            record.branch = first.id
        return not reaches_further

    def release(self) -> list[Record]:
        """Return all the records that wait."""
        return [record for record, _ in self._waiting]


def _time_in(uuid: Json) -> float | None:
    """Return when a UUID of version 7 was made, or None for any other value."""
    match = _UUID_7.fullmatch(uuid) if isinstance(uuid, str) else None
    if match is None:
        return None
    seconds = int(match[1] + match[2], 16) / 1000
    if not _EARLIEST < seconds < _LATEST:
        return None
    return seconds
