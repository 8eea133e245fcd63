"""Plan the erasure of a list of subjects: one plan for each, as if they were erased one after the other.

Whatever a single erasure looks up for its subject is looked up here once, for the whole list.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from sqlmodel import col

from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core import guarded, tenants
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import LinkRow, SegmentRow
from sourcekeep.ledger.deletion import erasure_plans
from sourcekeep.ledger.deletion.erasure_plans import Blocked
from sourcekeep.ledger.deletion.holds_in_force import Holds
from sourcekeep.ledger.deletion.plans import Plan, SelectedEvents, as_left_by
from sourcekeep.ledger.histories import links, segments, spellings, waiting_traces
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.histories.selection import Selector


@dataclass(frozen=True)
class ListOrder:
    """Whom to erase, and how. The options are those of an ErasureOrder."""

    selectors: Sequence[Selector]  # each of a whole subject
    defer: bool = False
    exact: bool = False


@dataclass
class Entry:
    """One subject of the list, and the plan for them."""

    subject: str
    subject_hash: bytes
    plan: Plan
    selected: list[Segment] = field(default_factory=list)  # as they were before any plan of the list
    blocked: Blocked | None = None  # if it is set, the plan is not carried out

    @property
    def is_known(self) -> bool:
        """Whether anything was kept about the person, even if an earlier plan of the list takes it."""
        return any(segment.kept for segment in self.selected)


def plan_list(tx: Transaction, tenant: str, order: ListOrder) -> list[Entry]:
    """Return an entry for each subject, in their order. One that is blocked does not hold up the others."""
    tenants.require(tx, tenant)
    start = Plan.start(tx, tenant)
    entries = _entries(start, order.selectors)
    shared = segments.load_shared(tx, tenant)
    _select(start, entries, shared)

    lookups = start.lookups
    for entry in entries:
        plan = entry.plan
        selected = [SelectedEvents(segment, segment.all_events) for segment in map(lookups.latest, entry.selected)]
        try:
            erasure_plans.take(plan, selected, set(plan.person), defer=order.defer)
        except Blocked as blocked:
            entry.blocked = blocked
        else:
            lookups.planned |= plan.after | plan.pooled

    if not order.exact:
        _note_similar_subjects(start, going_ahead(entries), shared)
    return entries


def going_ahead(entries: list[Entry]) -> list[Entry]:
    """Return the entries that are not blocked."""
    return [entry for entry in entries if not entry.blocked]


def as_one_plan(tx: Transaction, tenant: str, entries: list[Entry]) -> Plan:
    """Return what the entries would do together. This plan is for a preview, and must not be committed."""
    whole = Plan(tx, tenant, Holds(tx))
    ahead = going_ahead(entries)
    for entry in ahead:
        whole.person |= entry.plan.person
        whole.losing_keys |= entry.plan.losing_keys
        whole.events += entry.plan.events

    marked_ids = {segment_id for entry in ahead for segment_id in entry.plan.after}
    for segment_id, segment in as_left_by(entry.plan for entry in ahead).items():
        if segment_id in marked_ids:
            whole.after[segment_id] = segment
        else:
            whole.pooled[segment_id] = segment

    selected = {segment.id: segment for entry in ahead for segment in entry.selected}
    whole.shared_by_others = [segment for segment in selected.values() if segment.subject not in whole.person]
    return whole


def _entries(start: Plan, selectors: Sequence[Selector]) -> list[Entry]:
    """Begin a plan for each subject, which names all the subjects of that person."""
    tx = start.tx
    tenant = start.tenant
    hashes = [tx.ledger.keys.subject(tenant, selector.subject or "") for selector in selectors]
    guarded.require_latest(tx, LinkRow, map(bytes.hex, hashes))
    people = links.people_of(tx, hashes)

    entries = []
    for selector, subject_hash in zip(selectors, hashes, strict=True):
        plan = Plan(tx, tenant, start.holds, named_subject=subject_hash, lookups=start.lookups)
        plan.person = {subject_hash: selector.subject}
        if len(people[subject_hash]) > 1:
            plan.person = selector.person(tx, tenant)
            plan.links_left = selector.links_left_out(tx, tenant)
        entries.append(Entry(selector.subject or "", subject_hash, plan))
    return entries


def _select(start: Plan, entries: list[Entry], shared: list[Segment]) -> None:
    """Give each entry the segments that are about its person, and look up the holds and policy's answers for them."""
    everyone = {subject for entry in entries for subject in entry.plan.person}
    own = segments.of_subjects(start.tx, start.tenant, everyone)
    about: dict[bytes, list[Segment]] = defaultdict(list)
    for segment in [*own, *shared]:
        for subject in segment.subjects():
            about[subject].append(segment)

    for entry in entries:
        by_id = {segment.id: segment for subject in entry.plan.person for segment in about[subject]}
        entry.selected = list(by_id.values())

    start.holds.read(everyone)
    start.note_pools(own)
    start.blocked_erasures([segment for entry in entries for segment in entry.selected if segment.kept])


def _note_similar_subjects(start: Plan, entries: list[Entry], shared: list[Segment]) -> None:
    """Note on each plan the other spellings of its person under which the whole list leaves something."""
    tx = start.tx
    tenant = start.tenant
    names = {name for entry in entries for name in entry.plan.person.values() if name}
    folded = {name: tx.ledger.keys.folded(tenant, name) for name in names}

    spelled_alike = list(shared)
    for batch in batching.batches(set(folded.values())):
        spelled_alike += segments.load(tx, col(SegmentRow.folded).in_(batch))
    left = _spellings_in(map(start.lookups.latest, spelled_alike))
    left |= waiting_traces.spellings_with_calls(tx, tenant)

    for entry in entries:
        plan = entry.plan
        if any(folded[name] in left for name in plan.person.values() if name):
            similar = spellings.other_spellings(tx, tenant, plan.person, history=None)
            plan.similar_subjects = [name for name in similar if name not in names]


def _spellings_in(candidates: Iterable[Segment]) -> set[bytes]:
    """Return the folded hashes of everyone whom these segments are still about. An erased segment has none."""
    spelled: set[bytes] = set()
    for segment in candidates:
        if not segment.doomed:
            spelled.update([segment.folded, *segment.folded_others()])
    return spelled
