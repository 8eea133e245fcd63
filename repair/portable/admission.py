"""Decide which records of a file may be kept, and give them sourceless segments. What is gone stays gone."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import memory, segments, tombstones
from sourcekeep.ledger.histories.deadlines import set_deadlines, terms_fingerprint
from sourcekeep.ledger.histories.events import Label
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.ledger.ingest.admission import DELETED
from sourcekeep.policy.decisions import RetentionClass
from sourcekeep.repair.formats.records import Record

DEFAULT_HISTORY = "imported"
_DAY = 86400
_BYTES_AT_ONCE = 2 << 20


class Home(NamedTuple):
    segment: Segment
    label: Label
    records: list[Record]


class Admitted(NamedTuple):
    """All that is needed to give a record its segment. The record itself need not be in memory."""

    captured: float | None
    place: int  # among the file's records


@dataclass
class _Past:
    """What the ledger knows of one history of one subject."""

    erased_at: float = -1.0
    gone_events: dict[bytes, bool] = field(default_factory=dict)  # by tag; an id may be used again after an erasure
    gone_imports: list[float] = field(default_factory=list)  # the latest time in each such segment, in order
    also_about: set[bytes] = field(default_factory=set)
    others_folded: set[bytes] = field(default_factory=set)


class Admission:
    """One import, during one write transaction."""

    def __init__(self, tx: Transaction, tenant: str, retention: RetentionClass, subject: str | None):
        """`subject` takes the place of a record's own, whose erasures and holds then apply as well."""
        self._tx, self._tenant, self._retention, self._subject = tx, tenant, retention, subject
        self._keys, self._policy = tx.ledger.keys, tx.ledger.policy(tx)
        self._terms = self._policy.terms(retention, tx.now)
        self._subjects: dict[str, dict[bytes, list[Segment]]] = {}
        self._pasts: dict[Label, _Past] = {}
        self._admitted: dict[tuple[tuple[Label, ...], bool], list[Admitted]] = {}  # by labels, and whether undated

    def refusal(self, record: Record) -> str | None:
        if any(self._is_gone(record, label) for label in self._labels(record)):
            return DELETED
        if not self._terms.retain:
            return f"the retention class '{self._retention.name}' keeps nothing"
        return None

    def admit(self, record: Record, place: int) -> None:
        """Note that the record in this place of the file is to be kept."""
        group = self._labels(record), record.captured is None
        self._admitted.setdefault(group, []).append(Admitted(record.captured, place))

    def homes(self, record_at: Callable[[int], Record]) -> Iterator[list[Home]]:
        """Give the admitted records in segments, a few segments at a time, with their deadlines and not yet saved."""
        homes: list[Home] = []
        size = 0
        for run in self._runs():
            records = [record_at(each.place) for each in run]
            homes.append(self._home(records))
            size += sum(len(record.original) for record in records)
            if size > _BYTES_AT_ONCE:
                yield self._with_deadlines(homes)
                homes, size = [], 0
        if homes:
            yield self._with_deadlines(homes)

    def _with_deadlines(self, homes: list[Home]) -> list[Home]:
        set_deadlines(self._policy, self._retention, self._terms.clock, [home.segment for home in homes])
        for home in homes:
            home.segment.source_deadline = 0  # it never had a source, whatever the clock may say later
        return homes

    def _labels(self, record: Record) -> tuple[Label, ...]:
        """Where it is kept, then where it says that it is from, if that differs."""
        subjects = dict.fromkeys(filter(None, (self._subject, record.subject)))
        return tuple(Label(subject, record.history or DEFAULT_HISTORY) for subject in subjects)

    def _is_gone(self, record: Record, label: Label) -> bool:
        past, captured = self._past(label), record.captured or 0.0
        # An undated record may be of any age, and so may one that claims to be from the future.
        if (captured if captured <= self._tx.now else 0.0) <= past.erased_at:
            return True
        history = self._keys.history(self._tenant, *label)
        if any(past.gone_events.get(self._keys.tag(history, each)) for each in record.source_ids):
            return True
        # An id can be a hash of the content, so none outlives its record. The time of its segment does.
        following = bisect_left(past.gone_imports, captured)
        return following < len(past.gone_imports) and past.gone_imports[following] - _DAY <= captured

    def _past(self, label: Label) -> _Past:
        if label not in self._pasts:
            tx, subject = self._tx, self._keys.subject(self._tenant, label.subject)
            if label.subject not in self._subjects:
                self._subjects[label.subject] = segments.by_history(segments.in_scope(tx, self._tenant, subject))
            names = self._keys.history(self._tenant, *label), self._import_key(label)
            recorded, imported = (self._subjects[label.subject].get(name, []) for name in names)
            self._pasts[label] = _Past(
                max((each.latest_time for each in tombstones.find(tx, [subject, *names]).values()), default=-1.0),
                {tag: _event_gone(s, at, tx.now) for s in recorded for at, tag in enumerate(s.tag_list())},
                sorted(segment.latest_claim for segment in imported if not segment.remembers(tx.now)),
                {other for segment in recorded if segment.kept for other in segment.subjects()[1:]},
                {other for segment in recorded for other in segment.folded_others()},
            )
        return self._pasts[label]

    def _import_key(self, label: Label) -> bytes:
        """Apart from the history's own, so that an import does not decide the class of its later events."""
        return self._keys.hash("imported", self._tenant, *label)

    def _runs(self) -> Iterator[list[Admitted]]:
        span = min(_DAY, self._terms.span) if self._terms.clock == "event" else _DAY
        for group in self._admitted.values():
            run: list[Admitted] = []
            for record in sorted(group, key=lambda record: record.captured or 0.0):
                if run and (len(run) == segments.MAX_EVENTS or (record.captured or 0) - (run[0].captured or 0) > span):
                    yield run
                    run = []
                run.append(record)
            yield run

    def _home(self, run: list[Record]) -> Home:
        """It bears its history's name and the tags of the events that it cites, so that their erasure finds it."""
        keys, tenant, now = self._keys, self._tenant, int(self._tx.now)
        label, *others = labels = self._labels(run[0])
        terms, history = terms_fingerprint(self._policy, self._retention), self._import_key(label)
        subject, name = keys.subject(tenant, label.subject), keys.name(tenant, label.history)
        segment = Segment(0, tenant, subject, history, name, self._retention.name, terms)
        also_about = {keys.subject(tenant, other.subject) for other in others}
        segment.also_about = segments.joined(also_about, *(self._past(each).also_about for each in labels))
        folded = {keys.folded(tenant, other.subject) for other in others}
        segment.others_folded = segments.joined(folded, *(self._past(each).others_folded for each in labels))
        segment.tags = b"".join(sorted({keys.tag(history, each) for record in run for each in record.source_ids}))
        times = [now if record.captured is None else min(now, int(record.captured)) for record in run]
        segment.first_time, segment.last_time, segment.latest_claim = min(times), max(times), run[-1].captured or 0.0
        return Home(memory.without_source(self._tx, segment), label, run)


def _event_gone(segment: Segment, position: int, now: float) -> bool:
    """Whether memory of it must be gone too. Memory may outlive a source that merely expired."""
    withdrawn = bool((segment.erased | segment.restricted) >> position & 1)
    return withdrawn or not (segment.never_retained or segment.remembers(now))
