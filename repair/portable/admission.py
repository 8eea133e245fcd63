"""Decide which records of a file may be kept, and group them into sourceless segments."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sourcekeep.errors import UsageError
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import deadline_caps, segment_state, segments, sourceless_segments
from sourcekeep.ledger.histories.deadlines import set_deadlines, terms_fingerprint
from sourcekeep.ledger.histories.events import Label
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.ingest.judging import DELETED
from sourcekeep.policy.decisions import RetentionClass
from sourcekeep.repair.formats.records import Record
from sourcekeep.repair.portable.history_states import MAX_SEGMENT_SECONDS, HistoryStates, import_key

_DEFAULT_HISTORY = "imported"
_BYTES_AT_ONCE = 2 << 20


class Home(NamedTuple):
    """A new segment, with the records that are to be sealed in it."""

    segment: Segment
    label: Label
    records: list[Record]


class _Group(NamedTuple):
    """What records must have in common to share a segment."""

    labels: tuple[Label, ...]
    undated: bool
    expires_at: float | None  # of their capability token


class _Admitted(NamedTuple):
    """All that is needed to give a record its segment. The record itself need not be in memory."""

    captured: float  # 0 if it is undated
    position: int  # among the file's records


class Admission:
    """Admits the records of one import, during one write transaction.

    If `subject` is given, it takes the place of a record's own, whose erasures and holds then apply as well.
    """

    def __init__(self, tx: Transaction, tenant: str, retention: RetentionClass, subject: str | None):
        self._tx = tx
        self._tenant = tenant
        self._retention = retention
        self._subject = subject
        self._policy = tx.ledger.policy(tx)
        self._terms = self._policy.terms(retention, tx.now)
        self._histories = HistoryStates(tx, tenant)
        self._admitted: dict[_Group, list[_Admitted]] = defaultdict(list)

    def refusal(self, record: Record) -> str | None:
        """Return why the record may not be kept, or None if it may."""
        if any(self._histories.is_gone(record, label) for label in self._labels(record)):
            return DELETED
        if not self._terms.retain:
            return f"the retention class '{self._retention.name}' keeps nothing"
        return None

    def admit(self, record: Record, position: int) -> None:
        """Note that the record at this position in the file is to be kept."""
        group = _Group(self._labels(record), undated=record.captured is None, expires_at=record.expires_at)
        self._admitted[group].append(_Admitted(record.captured or 0.0, position))

    def homes(self, record_at: Callable[[int], Record]) -> Iterator[list[Home]]:
        """Yield the admitted records in segments, a few segments at a time, with their deadlines and not yet saved."""
        batch: list[Home] = []
        batch_bytes = 0
        for run in self._runs():
            records = [record_at(admitted.position) for admitted in run]
            batch.append(self._new_home(records))
            batch_bytes += sum(len(record.original) for record in records)
            if batch_bytes > _BYTES_AT_ONCE:
                yield self._with_deadlines(batch)
                batch = []
                batch_bytes = 0
        if batch:
            yield self._with_deadlines(batch)

    def _labels(self, record: Record) -> tuple[Label, ...]:
        """Return where the record is kept and then, if that differs, where it says that it is from."""
        subjects = [subject for subject in (self._subject, record.subject) if subject]
        history = record.history or _DEFAULT_HISTORY
        return tuple(Label(subject, history) for subject in dict.fromkeys(subjects))

    def _runs(self) -> Iterator[list[_Admitted]]:
        """Cut each group, in the order of capture, into runs that fit in one segment."""
        max_span: float = MAX_SEGMENT_SECONDS
        if self._terms.clock == "event":
            max_span = min(max_span, self._terms.span)
        for group in self._admitted.values():
            first, *rest = sorted(group)
            run = [first]
            for admitted in rest:
                if len(run) == segments.MAX_EVENTS or admitted.captured - run[0].captured > max_span:
                    yield run
                    run = []
                run.append(admitted)
            yield run

    def _new_home(self, records: list[Record]) -> Home:
        """Make the segment for one run of records.

        It bears its history's name and the tags of the events that it cites, so that their erasure finds it.
        """
        keys = self._tx.ledger.keys
        labels = self._labels(records[0])
        label = labels[0]
        segment = Segment(
            id=0,
            tenant=self._tenant,
            subject=keys.subject(self._tenant, label.subject),
            history=import_key(self._tx.ledger, self._tenant, label),
            name=keys.name(self._tenant, label.history),
            retention=self._retention.name,
            terms=terms_fingerprint(self._policy, self._retention),
        )
        self._set_other_subjects(segment, labels)

        cited_ids = {source_id for record in records for source_id in record.source_ids}
        tags = {keys.tag(segment.history, source_id) for source_id in cited_ids}
        segment.tags = b"".join(sorted(tags))

        times = [self._time_for_deadlines(record) for record in records]
        segment.first_time = min(times)
        segment.last_time = max(times)
        segment.latest_claim = records[-1].captured or 0.0
        return Home(sourceless_segments.mark_sourceless(self._tx, segment), label, records)

    def _set_other_subjects(self, segment: Segment, labels: tuple[Label, ...]) -> None:
        """Make the segment also about the subject that its file names, and whomever either history is also about."""
        keys = self._tx.ledger.keys
        also_about = {keys.subject(self._tenant, other.subject) for other in labels[1:]}
        others_folded = {keys.folded(self._tenant, other.subject) for other in labels[1:]}
        for label in labels:
            state = self._histories.get(label)
            also_about |= state.also_about
            others_folded |= state.others_folded
        segment.also_about = segment_state.join_hashes(also_about)
        segment.others_folded = segment_state.join_hashes(others_folded)

    def _time_for_deadlines(self, record: Record) -> int:
        """Return when the record was captured. A missing or future time counts as now."""
        now = int(self._tx.now)
        if record.captured is None:
            return now
        return min(now, int(record.captured))

    def _with_deadlines(self, homes: list[Home]) -> list[Home]:
        set_deadlines(self._policy, self._retention, self._terms.clock, [home.segment for home in homes])
        for home in homes:
            home.segment.source_deadline = 0  # It never had a source, whatever the clock may say later.
            self._end_with_token(home)
        return homes

    def _end_with_token(self, home: Home) -> None:
        """Let a segment last no longer than the capability token that its records were taken under."""
        expires_at = home.records[0].expires_at
        if expires_at is None:
            return
        if home.segment.minimum > expires_at:
            raise UsageError(
                f"Nothing was imported: the retention class '{self._retention.name}' has a minimum "
                "that would keep the memory after its capability token expires.",
                "choose another --retention, or ask for a token that lasts longer",
            )
        deadline_caps.set_cap(home.segment, int(expires_at))
