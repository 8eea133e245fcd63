"""Turn what mem0 is asked to do into events, corrections and deletions.

A correction overrides a whole event, and one event may have yielded several memories. So a change to one memory:
1. restates every other memory that shares a source with it, and links each to its restatement;
2. overrides all of its own sources: the first with its new text, if it has one, and the rest with nothing;
3. has the server take the old fact out of any other event that says it, such as a source that was not recorded.

A change of metadata alone has no old fact, and its text is a restatement.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sourcekeep.adapters import mem0_adds, mem0_store, messages, replay_options
from sourcekeep.adapters.mem0_store import Source, StoredMemory, place_of, subject_of
from sourcekeep.adapters.recent import Recent, digest
from sourcekeep.adapters.replay_options import Remembered, Scope
from sourcekeep.capture.capture import Capture, recorder_of
from sourcekeep.capture.recorder import Amendment

_FAILED_ADDS_REMEMBERED = 1000
_SCOPES_REMEMBERED = 100_000


class MemoryChanges:
    """Captures the changes to one Memory or AsyncMemory. No method raises: a failure is reported as a loss."""

    def __init__(self, mem0: Any, capture: Capture):
        self._mem0 = mem0
        self._capture = capture
        self._recorder = recorder_of(capture)
        self._relink_lock = threading.Lock()
        self._failed_adds: Recent[list[str]] = Recent(_FAILED_ADDS_REMEMBERED)  # their events' ids
        self._scopes_added_to: Recent[Scope] = Recent(_SCOPES_REMEMBERED)  # Some of them have yielded no memory.

    @contextmanager
    def adding(self, added: Any, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Record the messages of an `add`, and yield its options with their events' ids in the metadata.

        The events stay even if mem0 fails in the block, and a retry cites them instead of recording them again.
        """
        scope = mem0_store.scope_of(options)
        add_key = b""
        event_ids: list[str] = []
        if scope and not mem0_adds.has_bad_expiration(options):  # Otherwise mem0 is about to say what is wrong.
            with self._recorder.errors_as_losses():
                add_key = digest(scope, added)
                self._scopes_added_to.setdefault(place_of(scope), scope)
                event_ids = self._failed_adds.pop(add_key) or self._record_messages(added, scope, options)
                options = _citing(options, event_ids)
        try:
            yield options
        except BaseException:
            self._failed_adds.setdefault(add_key, event_ids)
            raise

    def get_memory(self, memory_id: str) -> StoredMemory | None:
        """Return a memory, or None if there is none or the store fails."""
        with self._recorder.errors_as_losses():
            return mem0_store.get_memory(self._mem0.vector_store, memory_id)
        return None

    def list_memories(self, scope: Scope) -> list[StoredMemory]:
        """Return the memories in a scope, or none if the store fails."""
        with self._recorder.errors_as_losses():
            return mem0_store.list_memories(self._mem0.vector_store, scope)
        return []

    def after_update(self, before: StoredMemory | None) -> None:
        """Capture an `update` of this memory, if it changed the text or the metadata."""
        if before is None:
            return
        with self._recorder.errors_as_losses(), self._relink_lock:
            after = self.get_memory(before.id)
            if after is None:
                return
            sources = list(dict.fromkeys(before.sources + after.sources))
            if after.text != before.text:
                self._restate_others(before, sources)
                # The old fact goes first, or the server might find it in the new text.
                self._amend(before, Amendment(fact=before.text, source_known=bool(sources)))
                self._replace_sources(after, sources, restates=False)
            elif sources and _metadata_differs(before, after):  # With no source, its text may be something erased.
                self._restate_others(before, sources)
                self._replace_sources(after, sources, restates=True)

    def after_delete(self, before: StoredMemory | None) -> None:
        """Capture a `delete` of this memory."""
        if before is None:
            return
        with self._recorder.errors_as_losses(), self._relink_lock:
            sources = before.sources
            self._restate_others(before, sources)
            self._blank_out(before, sources)
            self._amend(before, Amendment(fact=before.text, source_known=bool(sources), request_erasure=not sources))

    def after_delete_all(self, scope: Scope, before: list[StoredMemory]) -> None:
        """Capture a `delete_all` of these memories or, with an empty scope, a `reset`."""
        with self._recorder.errors_as_losses():
            deleted = [memory for memory in before if memory.scope]
            for memory in deleted:
                self._retract_from_other_histories(memory)

            if scope.keys() == {"user_id"}:
                self._recorder.report_deletion(scope["user_id"], None, family=mem0_store.HISTORY_FAMILY)
                return

            # Part of a person's memory, or of several people's, must not erase anyone whole.
            scopes = [memory.scope for memory in deleted]
            for added_to in self._scopes_added_to.values():
                if scope.items() <= added_to.items():
                    scopes.append(added_to)
            if scope:
                scopes.append(scope)
            for place in dict.fromkeys(map(place_of, scopes)):
                self._recorder.report_deletion(place.subject, place.history)

    def _retract_from_other_histories(self, memory: StoredMemory) -> None:
        """A memory's source may lie outside mem0's own histories: it was published there, or came before capture."""
        if not memory.sources:
            self._amend(memory, Amendment(fact=memory.text, source_known=False))
        elif any(source.history for source in memory.sources):
            self._blank_out(memory, memory.sources)

    def _record_messages(self, added: Any, scope: Scope, options: dict[str, Any]) -> list[str]:
        """Record an event for each turn of an `add`, and return the ids of those that reached the spool."""
        if not isinstance(added, list):
            added = [added]
        turns: list[messages.Turn] = []
        for message in added:
            with self._recorder.errors_as_losses():
                turns += messages.turns_with_text(message)

        place = place_of(scope)
        description = mem0_adds.describe(scope, options)
        texts = [turn.text for turn in turns]
        event_ids = []
        for turn in turns:
            event_id = self._capture.record(
                turn.text,
                subject=place.subject,
                history=place.history,
                role=turn.role,
                name=turn.name,
                extra={replay_options.FIELD: mem0_adds.for_event(description, turn.text, texts)},
            )
            if event_id:
                event_ids.append(event_id)
        return event_ids

    def _replace_sources(self, memory: StoredMemory, sources: list[Source], *, restates: bool) -> None:
        """Override these events with one that says the memory as it now stands, and make that its only source."""
        first_source = next(iter(sources), None)
        event_id = self._record_memory(memory, corrects=first_source, restates=restates)
        self._blank_out(memory, sources[1:])
        if event_id:
            sources = [Source(None, event_id)]
        self._link(memory, sources)

    def _restate_others(self, changed: StoredMemory, sources: list[Source]) -> None:
        """Give each other memory that cites one of these sources an event of its own in their place."""
        if not sources:
            return
        subject_scope = dict(list(changed.scope.items())[:1])
        for other in self.list_memories(subject_scope):
            shared_sources = [source for source in other.sources if source in sources]
            if other.id == changed.id or not shared_sources:
                continue
            event_id = self._record_memory(other, corrects=shared_sources[0], restates=True)
            if event_id:
                kept_sources = [source for source in other.sources if source not in shared_sources]
                self._link(other, [Source(None, event_id), *kept_sources])

    def _record_memory(self, memory: StoredMemory, *, corrects: Source | None, restates: bool = False) -> str | None:
        """Record a memory's text as an event, and return the event's id if it reached the spool."""
        place = place_of(memory.scope)
        history: str | None = place.history
        corrected_id = None
        if corrects:
            history = corrects.history
            corrected_id = corrects.event_id
        remembered = Remembered(memory=memory.id, scope=memory.scope, metadata=memory.metadata)
        return self._capture.record(
            memory.text,
            subject=place.subject,
            history=history,
            role=memory.role,
            corrects=corrected_id,
            extra={replay_options.FIELD: remembered, "restates": restates or None},
        )

    def _blank_out(self, memory: StoredMemory, sources: list[Source]) -> None:
        """Override each of these events with an empty correction."""
        for source in sources:
            self._capture.record(
                "",
                subject=subject_of(memory.scope),
                history=source.history,
                role="system",
                corrects=source.event_id,
            )

    def _amend(self, memory: StoredMemory, amendment: Amendment) -> None:
        """Have the server apply an amendment to all the histories of the memory's subject."""
        self._recorder.amend(subject_of(memory.scope), None, amendment)

    def _link(self, memory: StoredMemory, sources: list[Source]) -> None:
        with self._recorder.errors_as_losses():
            mem0_store.set_sources(self._mem0.vector_store, memory.id, sources)


def _metadata_differs(before: StoredMemory, after: StoredMemory) -> bool:
    """Return whether an update changed more than the time of the last change."""
    same_time = {"updated_at": None}
    return before.metadata | same_time != after.metadata | same_time


def _citing(options: dict[str, Any], event_ids: list[str]) -> dict[str, Any]:
    """Return a copy of an `add`'s options, with these ids after any source ids that the caller gave."""
    metadata = dict(options.get("metadata") or {})
    metadata["source_ids"] = mem0_store.source_ids_of(metadata) + event_ids
    return {**options, "metadata": metadata}
