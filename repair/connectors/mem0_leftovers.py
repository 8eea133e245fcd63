"""Make a purge reach what mem0 keeps beside its memories: their entities, their change logs, and raw messages.

In the mode "purge", these *leftovers* are listed with the memories, as items without text, for the ledger to judge.

- An entity or a message names its subject, and goes when that subject is erased.
- A memory that is removed takes with it its change log, the entities that only it linked to, and the messages of its
  subject. Any of those messages may be its source, and mem0 would show them to its model again.
- A change log does not name its subject, so once its memory has left the store it could be anyone's. If mem0 deleted
  the memory, its log goes at the next purge. If the memory was lost in another way, its log goes with a memory of the
  same text, or at the next erasure that takes something which mem0 wrote.
"""

from collections.abc import Collection, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Protocol, Self

from sourcekeep.ledger.core.sinks import items_of, narrowed
from sourcekeep.plugins import Concern, Mode, OutsideItem, Place, Row, Target
from sourcekeep.repair.connectors import mem0_history_db, payloads
from sourcekeep.repair.connectors.mem0_history_db import HistoryDb

ENTITIES_SUFFIX = "_entities"  # added to the name of the memories' collection or table

# These begin the ids of leftovers.
_ENTITY = "mem0-entity:"
_MESSAGE = "mem0-message:"
_CHANGE_LOG = "mem0-history:"
_LINKS_FIELD = "linked_memory_ids"  # of an entity
_MAX_LINKS_ASKED = 200
_DELETED_MARK = "deleted"  # The ledger condemns an item whose mark names no segment.


class Container(Target, Protocol):
    """An open collection or table."""

    def narrowed(self, concern: Concern, field: str = payloads.MARKS_FIELD) -> Self:
        """Do as `Narrowable` says. `field` is where a payload has the names that the concern's prefixes are for."""

    def all_ids(self) -> list[str]:
        """Return the id of every item, even if this is a narrowed view."""


def with_leftovers(memories: Container, entities: Container, place: Place, mode: Mode) -> Target:
    """Return the memories, joined to their leftovers unless they are only read. `entities` need not exist."""
    if mode == "read":
        return memories
    return _WithLeftovers(memories, entities, mem0_history_db.find(place, mode), mode)


class _WithLeftovers:
    """An open sink of mem0's, with all that mem0 keeps beside it."""

    def __init__(self, memories: Container, entities: Container, history_dbs: list[HistoryDb], mode: Mode):
        self._memories = memories
        self._entities = entities
        self._history_dbs = history_dbs
        self._mode = mode
        self._concern: Concern | None = None

    def narrowed(self, concern: Concern) -> Self:
        """Return a view that reads only the memories and entities of concern."""
        view = copy(self)
        view._concern = concern
        return view

    def held(self) -> Iterator[OutsideItem]:
        """Yield the memories and, for a purge, the leftovers."""
        memories = {item.id: item for item in narrowed(self._memories, self._concern).held()}
        yield from memories.values()
        if self._mode != "purge":
            return

        entities = items_of(narrowed(self._entities, self._concern), self._concern)
        deleted_ids = set()
        for history_db in self._history_dbs:
            deleted_ids |= {memory_id for memory_id, log in history_db.change_logs().items() if log.ends_in_deletion}
            for message in history_db.messages():
                yield replace(message, id=_MESSAGE + message.id)

        # A memory that was not listed may be someone else's, and not gone.
        unlisted = deleted_ids.union(*map(_links_of, entities)) - memories.keys()
        if self._concern and unlisted and not unlisted.isdisjoint(self._memories.all_ids()):
            memories = {item.id: item for item in self._memories.held()}

        for entity in entities:
            yield _entity_item(entity, memories)
        for memory_id in sorted(deleted_ids - memories.keys()):
            yield OutsideItem(_CHANGE_LOG + memory_id, "", marks=(_DELETED_MARK,))

    def remove(self, ids: Collection[str]) -> None:
        """Remove these items and what is tied to them. The memories go last, so that a second try finds the ties."""
        ids = set(ids)
        entities = self._entities_tied_to(ids)
        if entities or self._history_dbs:
            memories = narrowed(self._memories, self._concern).held()
            removed = [memory for memory in memories if memory.id in ids]
            surviving_ids = set(self._memories.all_ids()) - ids
            for history_db in self._history_dbs:
                _purge_history_db(history_db, ids, removed, surviving_ids)
            self._purge_entities(entities, ids, surviving_ids)
        self._memories.remove({item_id for item_id in ids if not item_id.startswith((_ENTITY, _MESSAGE, _CHANGE_LOG))})

    def switch(self, rows: Sequence[Row], dimensions: int) -> None:
        """Replace the published memories."""
        self._memories.switch(rows, dimensions)

    def put(self, rows: Sequence[Row], dimensions: int) -> None:
        """Write memories under their own ids."""
        self._memories.put(rows, dimensions)

    def vectors(self, ids: Collection[str]) -> dict[str, Sequence[float]]:
        """Return the vectors of these memories."""
        return self._memories.vectors(ids)

    def _entities_tied_to(self, ids: set[str]) -> list[OutsideItem]:
        """Return at least the entities of concern, and those of anyone else that link to one of these memories."""
        if self._concern is None or len(ids) > _MAX_LINKS_ASKED:
            return list(self._entities.held())
        linking = replace(self._concern, mark_prefixes=frozenset(ids))
        return list(self._entities.narrowed(linking, _LINKS_FIELD).held())

    def _purge_entities(self, entities: list[OutsideItem], ids: set[str], surviving_ids: set[str]) -> None:
        entity_ids = []
        for entity in entities:
            links = _links_of(entity)
            loses_last_link = not links.isdisjoint(ids) and links.isdisjoint(surviving_ids)
            if loses_last_link or _ENTITY + entity.id in ids:
                entity_ids.append(entity.id)
        if entity_ids:
            self._entities.remove(entity_ids)


def _purge_history_db(
    history_db: HistoryDb, ids: set[str], removed: list[OutsideItem], surviving_ids: set[str]
) -> None:
    """Delete the logs and messages that `ids` names, and those that are tied to the `removed` memories."""
    # Only an erasure condemns what has no marks.
    takes_leftover = any(item_id.startswith((_ENTITY, _MESSAGE)) for item_id in ids)
    is_erasure = takes_leftover or any(not memory.marks for memory in removed)
    removed_texts = {memory.text for memory in removed}
    memory_ids = []
    for memory_id, log in history_db.change_logs().items():
        if memory_id in surviving_ids:
            continue
        is_named = memory_id in ids or _CHANGE_LOG + memory_id in ids
        if is_named or is_erasure or not log.texts.isdisjoint(removed_texts):
            memory_ids.append(memory_id)

    subjects = {memory.subject for memory in removed if memory.subject}
    message_ids = []
    for message in history_db.messages():
        if _MESSAGE + message.id in ids or message.subject in subjects:
            message_ids.append(message.id)

    if memory_ids or message_ids:
        history_db.remove(memory_ids, message_ids)


def _entity_item(entity: OutsideItem, memories: dict[str, OutsideItem]) -> OutsideItem:
    """Return an entity as a leftover. It has no date of its own, so it takes that of its oldest memory."""
    linked = [memories[memory_id] for memory_id in _links_of(entity) if memory_id in memories]
    times = [memory.time for memory in linked if memory.time is not None]
    return OutsideItem(_ENTITY + entity.id, "", subject=entity.subject, time=min(times, default=None))


def _links_of(entity: OutsideItem) -> set[str]:
    return set(payloads.read_names(entity.metadata.get(_LINKS_FIELD)))
