"""Record what people have changed in a Markdown sink's block, as item corrections.

A change that cannot be recorded stays in the file, and is tried again by the next publication. That is so if its note
is in no generation that is kept, or if its subject is unknown.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from typing import NamedTuple, cast

from sourcekeep.errors import Conflict, SourcekeepError
from sourcekeep.ledger.core.callers import Caller, Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories import events, segments
from sourcekeep.ledger.histories.citations import Citations
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.histories.events import Label
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.ingest.ingest import Ingest
from sourcekeep.policy.decisions import Principal
from sourcekeep.repair.builders.items import Category
from sourcekeep.repair.connectors import markdown_lines
from sourcekeep.repair.connectors.markdown import Changes, Notes
from sourcekeep.repair.connectors.markdown_lines import OTHER, Line
from sourcekeep.repair.engine import planning
from sourcekeep.repair.recall import views
from sourcekeep.repair.recall.overruling import Tracer
from sourcekeep.repair.sinks import recollection
from sourcekeep.repair.sinks.destination import Destination
from sourcekeep.repair.sinks.rows import note_key
from sourcekeep.repair.stores import entries, evidence, generations, item_corrections, stores
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.item_corrections import Change
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Source


class Taken(NamedTuple):
    """The changes that the ledger has."""

    changes: Changes
    recorded: int  # how many of them it did not have before


class _Original(NamedTuple):
    """A note that was published, as a generation has it."""

    entry: Entry
    neighbours: list[str]  # the other notes that came from its events


class _Edit(NamedTuple):
    """One change to one note."""

    line: Line | None  # as the person left it; None if they deleted it
    key: str | None  # of the note that it was made from; None if they wrote it from nothing
    replaces: bool  # whether that note is to go, which it is not if the line is a copy of it


class _Home(NamedTuple):
    """Where a correction is recorded."""

    label: Label
    sources: tuple[str, ...]
    new_class: str | None  # the retention class for its history, if that is new


def take(destination: Destination, permit: Permit) -> Taken:
    """Record the changes in a sink's block, if it has one. The file is left for the switch to rewrite."""
    changes = _read_changes(destination)
    if not (changes.written or changes.deleted_keys):
        return Taken(Changes(), recorded=0)

    ledger = destination.ledger
    with ledger.read() as tx:
        epoch = tx.epoch(permit.tenant)
        planner = _Planner(tx, destination, changes)
        edits = planner.edits()
        known_before = _recorded(tx, planner, edits)
        to_record = [planned for edit in edits if edit not in known_before for planned in planner.records(edit)]
        gone_anyway = planner.gone_anyway()

    with ledger.exclusive():
        with ledger.read() as tx:
            if tx.epoch(permit.tenant) != epoch:  # An erasure may have come, so these words may no longer be recorded.
                return Taken(Changes(), recorded=0)
        _append(destination, permit, to_record)
    with ledger.read() as tx:
        known = _recorded(tx, planner, edits)

    written = [edit.line for edit in known if edit.line]
    deleted_keys = gone_anyway | {edit.key for edit in known if edit.key}
    return Taken(Changes(changes.stamp, written, deleted_keys), recorded=len(known) - len(known_before))


def take_before_removal(runtime: Runtime, permit: Permit, name: str, sink: str) -> None:
    """Record the changes in a sink that is about to be emptied. Raise Conflict if an edit would be lost with it."""
    unrecorded = set()
    with suppress(SourcekeepError):  # If the sink cannot be read, its removal says so.
        with runtime.ledger.read() as tx:
            destination = Destination(stores.find(runtime, tx, permit.tenant, name), sink)
        unrecorded = {line.item.id for line in _read_changes(destination).written if line.item.marks}
        unrecorded -= {line.item.id for line in take(destination, permit).changes.written}
    if unrecorded:
        raise Conflict(
            f"'{sink}' was not removed, since the ledger cannot record {len(unrecorded):,} of its edited lines.",
            f"repair {name}, or else take the comments off those lines or delete them",
        )


def _read_changes(destination: Destination) -> Changes:
    if not destination.spec.is_edited_by_people or not destination.spec.file.exists():
        return Changes()
    with destination.ledger.read() as tx:
        views.built_generation(tx, destination.current_store(tx))  # This raises if there is nothing to publish.
        destination.listed_row(tx)  # This raises if the block is another store's.
    with destination.locked(), destination.connect() as target:
        notes = cast(Notes, target)
        if notes.lacks_keys():  # Release 0.1.0 wrote it.
            notes.add_keys(recollection.recollect(destination))
        return notes.changes()


def _append(destination: Destination, permit: Permit, records: list[tuple[Record, str | None]]) -> None:
    """Append records, each given with the class for a new history. Policy is asked as if the file were an agent."""
    writer = Caller(Principal(f"sink:{destination.name}", permit.tenant, roles=("agent",)), permit.tenant)
    by_class = defaultdict(list)
    for record, new_class in records:
        by_class[new_class].append(record)
    for new_class, of_class in by_class.items():
        Ingest(destination.ledger, writer, new_class, live=True).add(of_class)


def _recorded(tx: Transaction, planner: "_Planner", edits: list[_Edit]) -> set[_Edit]:
    """Return the edits that the ledger has, or had before an erasure. A block that is put back shows them again."""
    tenant = planner.store.row.tenant
    correcting = [segment for segment in segments.in_scope(tx, tenant) if segment.item_corrections]
    citations = Citations(tx, tenant, correcting)
    return {edit for edit in edits if citations.places(planner.event_id(edit, 0))}


class _Planner:
    """Works out, in one transaction, which events a block's changes come to."""

    def __init__(self, tx: Transaction, destination: Destination, changes: Changes):
        self.store = destination.current_store(tx)
        self._tx = tx
        self._keys = tx.ledger.keys
        self._destination = destination
        self._changes = changes
        self._segments = {segment.id: segment for segment in self.store.segments(tx)}
        wanted = changes.deleted_keys | {line.key for line in changes.written if line.key}
        self._originals = self._find_originals(wanted)

    def edits(self) -> list[_Edit]:
        """Return the changes, note by note."""
        deleted = set(self._changes.deleted_keys)
        spoken_for = set(self._changes.intact_keys)
        edits = []
        for line in self._changes.written:
            key = line.key
            if key not in self._originals:
                key = self._deleted_note_like(line, deleted) or key
                deleted.discard(key)
            edits.append(_Edit(line, key, replaces=key is not None and key not in spoken_for))
            spoken_for.add(key or "")
        return edits + [_Edit(line=None, key=key, replaces=True) for key in sorted(deleted)]

    def gone_anyway(self) -> frozenset[str]:
        """Return the keys of deleted notes that the store lacks too. There are none while a repair may bring some."""
        unknown_keys = self._changes.deleted_keys.difference(self._originals)
        if not unknown_keys:
            return frozenset()
        surveyed = evidence.survey(self._tx, list(self._segments.values()), models=())
        awaits_repair = planning.missing_from_generation(self._tx, generations.active(self._tx, self.store), surveyed)
        return frozenset() if awaits_repair else unknown_keys

    def event_id(self, edit: _Edit, number: int) -> str:
        """Return the id of one of an edit's events. It follows from the file alone, so no edit is recorded twice."""
        changed = edit.line.item.id if edit.line else str(edit.key)
        digest = self._keys.hash("edit", self._changes.stamp, changed)
        return f"edit-{digest.hex()[:16]}.{number}"

    def records(self, edit: _Edit) -> Iterator[tuple[Record, str | None]]:
        """Yield an event for each segment that the note came from, with the class for its history if that is new."""
        original = self._originals.get(edit.key or "")
        if original:
            homes = self._homes_of(original.entry)
        elif edit.line and not edit.line.item.marks:
            homes = self._homes_for_addition(edit.line)
        else:
            return

        text = ""
        change = Change()
        if edit.line:
            day, text = markdown_lines.split_date(markdown_lines.on_one_line(edit.line.body))
            category = None if edit.line.group == OTHER else cast(Category, edit.line.group)
            change = Change(category=category, day=day)
        if original and edit.replaces:
            tracer = Tracer(self._keys, original.entry.label.subject)
            change = replace(change, replaces=tracer.traces(original.entry.text, text, original.neighbours))

        for number, home in enumerate(homes):
            event_id = self.event_id(edit, number)
            in_home = replace(change, sources=home.sources)
            yield item_corrections.to_record(home.label, event_id, self._tx.now, text, in_home), home.new_class

    def _find_originals(self, wanted: frozenset[str]) -> dict[str, _Original]:
        """Find the notes that have these keys. A repair since the publication may have worded them otherwise."""
        originals: dict[str, _Original] = {}
        for generation in _newest_first(self._tx, self.store):
            if wanted <= originals.keys():
                break
            loaded = entries.load(self._tx, generation, list(self._segments.values()))
            arranged = views.arrange(self.store, loaded.entries, with_overruled=True)
            by_source = _standing_by_source(arranged)
            for entry in sorted(arranged, key=lambda entry: (entry.overruled, entry.status == "superseded")):
                key = note_key(self.store, entry)
                if key in wanted and key not in originals:
                    others = {other for source in entry.sources for other in by_source[source]} - {entry}
                    originals[key] = _Original(entry, [other.text for other in others])
        return originals

    def _deleted_note_like(self, line: Line, deleted: set[str]) -> str | None:
        """Return the key of the deleted note that a line without its key was made from, if one is much like it."""
        keys_by_text = {}
        for key in deleted & self._originals.keys():
            entry = self._originals[key].entry
            if entry.label.subject == line.item.subject:
                keys_by_text[entry.text] = key
        _, text = markdown_lines.split_date(line.body)
        closest = get_close_matches(text, keys_by_text, n=1, cutoff=0.7)
        return keys_by_text[closest[0]] if closest else None

    def _homes_of(self, entry: Entry) -> list[_Home]:
        homes = [self._segments[home] for home in sorted(entry.homes)]
        labels = events.labels(self._tx, homes)
        found = []
        for home in homes:
            label = labels.get(home.id, entry.label)
            tags = set(home.tag_list())
            in_home = (source.id for source in entry.sources if self._keys.tag(home.history, source.id) in tags)
            found.append(self._home(label, tuple(dict.fromkeys(in_home)), like=home))
        return found

    def _homes_for_addition(self, line: Line) -> list[_Home]:
        """Return the home of a new note, or none unless the store covers its subject and the sink may hold theirs."""
        subject = line.item.subject
        if subject is None:
            return []
        subject_hash = self._keys.subject(self.store.row.tenant, subject)
        theirs = [
            segment
            for segment in self._segments.values()
            if segment.subject == subject_hash
            and segment.remembers(self._tx.now)
            and segment.retention in self._destination.sink.classes
        ]
        if not theirs:
            return []
        newest = max(theirs, key=lambda segment: segment.id)
        return [self._home(Label(subject, history=""), sources=(), like=newest)]

    def _home(self, label: Label, sources: tuple[str, ...], like: Segment) -> _Home:
        """Return a home in a history or, if the note has none, in the sink's own. A new history gets `like`'s class."""
        label = Label(label.subject, label.history or f"written in {self._destination.name}")
        history = self._keys.history(self.store.row.tenant, *label)
        in_history = segments.for_histories(self._tx, [history])[history]
        is_new = not any(segment.kept for segment in in_history)
        return _Home(label, sources, new_class=like.retention if is_new else None)


def _newest_first(tx: Transaction, store: Store) -> list[Generation]:
    """Return the generations that may have been published and are kept, beginning with the active one."""
    active = views.built_generation(tx, store)
    earlier = [generation for generation in generations.kept_for_rollback(tx, store) if generation.id != active.id]
    return [active, *reversed(earlier)]


def _standing_by_source(arranged: list[Entry]) -> dict[Source, list[Entry]]:
    by_source = defaultdict(list)
    for entry in arranged:
        if not entry.overruled:
            for source in entry.sources:
                by_source[source].append(entry)
    return by_source
