"""Probes: questions with known answers. Some are generated from the source; users can add their own.

A user's probe is sealed under a key made of one random share for each segment that it cites. Each share
lives in that segment's memory, so the probe goes with any of its evidence.
"""

import random
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from typing import Any, Self

import orjson

from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories import events, memory, segments
from sourcekeep.ledger.histories.events import Opened
from sourcekeep.ledger.histories.memory import Header
from sourcekeep.ledger.histories.segments import Segment, mask_of
from sourcekeep.ledger.importers.fields import name_of
from sourcekeep.ledger.keys.sealing import Damaged, new_key, seal, unseal
from sourcekeep.repair.builders.analysis import Source
from sourcekeep.repair.builders.passages import cut_into_passages
from sourcekeep.repair.stores import generations, stores
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.text import scoring
from sourcekeep.results import Skipped

BLANK = "____"


@dataclass(frozen=True)
class Probe:
    subject: str
    question: str
    answer: str
    sources: tuple[tuple[str, str], ...] = ()  # history and event id

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Self:
        """A source is an event's id, or an object with `history` and `id`."""
        listed = record.get("sources") or []
        named = [
            each if isinstance(each, dict) else {"id": each}
            for each in (listed if isinstance(listed, list) else [listed])
        ]
        sources = tuple(
            (name_of(each.get("history"), "history") or "", name_of(each.get("id"), "id") or "") for each in named
        )
        if not all(event_id for _, event_id in sources):
            raise ValueError("each source needs an id")
        return cls(record["subject"], record["question"], record["answer"], sources)

    def answered_by(self, text: str) -> bool:
        return scoring.contains_answer(text, self.answer)

    def accepts(self, reply: str) -> bool:
        return scoring.gives_answer(reply, self.question, self.answer)


@dataclass(frozen=True)
class ProbesAdded:
    added: int
    skipped: list[Skipped]


def generate(sources: Iterable[Opened], count: int, chance: random.Random) -> list[Probe]:
    """Sentences of the source with one value blanked."""
    candidates = [
        (opened.label, passage) for opened in sources if opened.label for passage in cut_into_passages(opened.events)
    ]
    chance.shuffle(candidates)
    probes = []
    for label, passage in candidates:
        source = Source(passage)
        facts = [fact for fact in source.facts if fact.anchors and fact.value.kind not in ("stated", "day")]
        if facts and not source.text.endswith("?"):
            value = chance.choice(facts).value
            lead = f"{passage.lead.line} " if passage.lead and source.needs_lead else ""
            question = lead + source.text[: value.start] + BLANK + source.text[value.end :]
            probes.append(
                Probe(
                    label.subject, question, source.text[value.start : value.end], ((label.history, passage.event.id),)
                )
            )
        if len(probes) == count:
            break
    return probes


def add(
    runtime: Runtime, permit: Permit, name: str, probes: Sequence[tuple[str, Probe]], *, replace: bool = False
) -> ProbesAdded:
    """Seal a user's probes into a store, for its drills. With `replace`, drop those that it has."""
    subjects = sorted({runtime.ledger.keys.subject(permit.tenant, probe.subject).hex() for _, probe in probes})
    with runtime.ledger.write() as tx:
        store = stores.find(runtime, tx, permit.tenant, name)
        if replace and (holder := _holder(tx, store)):
            generations.discard(tx, holder)
        report = keep(tx, store, probes)
        if report.added or replace:
            store.row.probes = tx.version
            guarded.save(tx, store.row)
        tx.record(permit, "probes.add", store=store.row.id, probes=report.added, subjects=subjects)
    return report


def keep(tx: Transaction, store: Store, probes: Sequence[tuple[str, Probe]], owner: str = "") -> ProbesAdded:
    """`probes` come with the place in their file. One that names no sources cites the events that hold its answer."""
    holder = _holder(tx, store, owner) or generations.stage(tx, store, generations.PROBES, {}, owner)
    writer = _Writer(tx, store, holder)
    added, skipped = 0, []
    for where, probe in probes:
        if (probe.subject, probe.question, probe.answer) not in writer.written:
            problem = writer.add(probe)
            skipped += [Skipped(where, problem)] if problem else []
            added += problem is None
    writer.save()
    return ProbesAdded(added, skipped)


def of_store(tx: Transaction, store: Store, found: list[Segment]) -> Iterable[Probe]:
    return by_seal(tx, store, found).values()


def of_store_and_plans(tx: Transaction, store: Store, found: list[Segment]) -> list[Probe]:
    owners = [each.owner for each in generations.all_of(tx, store) if each.fingerprint == generations.PROBES]
    return list(dict.fromkeys(probe for owner in owners for probe in by_seal(tx, store, found, owner).values()))


def by_seal(tx: Transaction, store: Store, found: list[Segment], owner: str = "") -> dict[str, Probe]:
    """The probes that still open, by their sealed form: a commitment to that confirms no guess at their text."""
    holder, homes = _holder(tx, store, owner), {segment.id: segment for segment in found}
    rows = [(row, homes[row.segment]) for row in sorted(memory.of_segments(tx, homes, holder.id))] if holder else []
    shares, opened = defaultdict(list), {}
    for row in memory.read(tx, [(row, home) for row, home in rows if row.readable(home, tx.now)]):
        for sealed, share in orjson.loads(row.body or b"[]"):
            shares[sealed].append(bytes.fromhex(share))
    for sealed, held in shares.items():
        with suppress(Damaged):  # a share went with its evidence
            subject, question, answer, sources = orjson.loads(unseal(_joined(held), bytes.fromhex(sealed), b"probe"))
            opened[sealed] = Probe(subject, question, answer, tuple(map(tuple, sources)))
    return opened


def subjects_probed(tx: Transaction, store: Store, found: dict[int, Segment]) -> set[bytes]:
    holder = _holder(tx, store)
    return {found[row.segment].subject for row in memory.of_segments(tx, found, holder.id)} if holder else set()


def _holder(tx: Transaction, store: Store, owner: str = "") -> Generation | None:
    return generations.one(tx, store, Generation.fingerprint == generations.PROBES, Generation.owner == owner)


def _joined(shares: list[bytes]) -> bytes:
    return sha256(b"".join(sorted(shares))).digest()


class _Writer:
    def __init__(self, tx: Transaction, store: Store, holder: Generation):
        self._tx, self._store, self._holder = tx, store, holder
        self._sources: dict[str, list[Opened]] = {}
        self._sourceless: dict[str, Segment] = {}
        self._rows: dict[int, tuple[Segment, list[int], list[tuple[str, str]]]] = {}
        self._had_erasure = cache(self._look_for_erasure)
        known = by_seal(tx, store, store.segments(tx), holder.owner).values()
        self.written = {(probe.subject, probe.question, probe.answer) for probe in known}

    def add(self, probe: Probe) -> str | None:
        """Gives the reason if it cannot be kept."""
        opened = self._opened(probe.subject)
        if not opened:
            return "its subject has no events in the store's scope"
        everything = [
            (source.segment, source.label.history, event)
            for source in opened
            if source.label
            for event in source.events
        ]
        if probe.sources:
            cited = [(s, h, e) for s, h, e in everything if (h, e.id) in probe.sources or ("", e.id) in probe.sources]
            if len(cited) != len(set(probe.sources)):
                return "its sources do not each name one retained event; give both history and id"
        else:
            cited = [(s, h, e) for s, h, e in everything if probe.answer.casefold() in e.text.casefold()]
            cited = cited or [(s, h, e) for s, h, e in everything if probe.answered_by(e.text)]  # in another spelling
        if not cited and self._had_erasure(probe.subject):
            return "no retained event holds its answer, which may have been erased; give it sources"
        homes = {segment.id: segment for segment, _, _ in cited} or self._sourceless_home(
            probe.subject, opened[-1].segment
        )
        shares = {each: new_key() for each in homes}
        sources = [(history, event.id) for _, history, event in cited] if probe.sources else []
        sealed = seal(
            _joined(list(shares.values())),
            orjson.dumps([probe.subject, probe.question, probe.answer, sources]),
            b"probe",
        )
        for segment in homes.values():
            _, positions, held = self._rows.setdefault(segment.id, (segment, [], []))
            positions += [event.position for home, _, event in cited if home is segment]
            held.append((sealed.hex(), shares[segment.id].hex()))
        self.written.add((probe.subject, probe.question, probe.answer))
        return None

    def save(self) -> None:
        """Probes that a segment holds already stay as they are."""
        tx, holder, rows = self._tx, self._holder.id, []
        homes = {each: segment for each, (segment, _, _) in self._rows.items()}
        before = [(h, homes[h.segment]) for h in memory.of_segments(tx, homes, holder)]
        earlier = {
            row.segment.id: row
            for row in memory.read(tx, (each for each in before if each[0].readable(each[1], tx.now)))
        }
        for segment, positions, held in self._rows.values():
            covers = mask_of(positions)
            if (row := earlier.get(segment.id)) and row.body:
                covers, held = covers | row.header.covers, [*orjson.loads(row.body), *held]
            header = Header(
                holder, segment.id, self._store.row.id, segment.revision, covers, len(held), segment.events > 0, True
            )
            rows.append((header, orjson.dumps(held)))
        memory.write(tx, rows)

    def _look_for_erasure(self, subject: str) -> bool:
        tenant = self._store.row.tenant
        found = segments.in_scope(self._tx, tenant, self._tx.ledger.keys.subject(tenant, subject))
        return any(segment.erased or segment.awaits_erasure for segment in found)

    def _opened(self, subject: str) -> list[Opened]:
        if subject not in self._sources:
            tx = self._tx
            found = self._store.segments(tx, tx.ledger.keys.subject(self._store.row.tenant, subject))
            self._sources[subject] = list(
                events.open_segments(tx, [(s, s.retained(tx.now)) for s in found if s.retained(tx.now)])
            )
        return self._sources[subject]

    def _sourceless_home(self, subject: str, like: Segment) -> dict[int, Segment]:
        if subject not in self._sourceless:
            self._sourceless[subject] = memory.sourceless_segment(self._tx, like, subject)
        return {self._sourceless[subject].id: self._sourceless[subject]}
