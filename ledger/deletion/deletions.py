"""Step 1 of every deletion: plan what goes, then commit to it. shredding.py takes the other steps."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from sqlmodel import col

from sourcekeep.errors import NotFound
from sourcekeep.ledger.access import audit
from sourcekeep.ledger.base import outages
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Deletion, Disclosure, SegmentRow, SinkRow, StoreRow
from sourcekeep.ledger.deletion import key_backup_file, key_copies, purging, shredding
from sourcekeep.ledger.deletion.holds import Holds
from sourcekeep.ledger.histories import memory, segments
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.ledger.keys.sealing import new_id
from sourcekeep.policy.decisions import Target
from sourcekeep.results import Receipt


@dataclass
class Plan:
    """What a deletion would do. Nothing is changed until it is committed."""

    tx: Transaction
    tenant: str
    holds: Holds
    after: dict[int, Segment] = field(default_factory=dict)  # the segments as they would be
    destroyed: set[int] = field(default_factory=set)  # those of them that would lose a key
    events: int = 0
    deferred: int = 0  # events that are restricted instead
    waiting: bool = False  # whether any part of an erasure is left for later
    blocking_holds: set[str] = field(default_factory=set)
    blockers: set[str] = field(default_factory=set)
    minimum: int = 0
    similar_subjects: list[str] = field(default_factory=list)  # other spellings of its subject, which it leaves

    @classmethod
    def start(cls, tx: Transaction, tenant: str) -> "Plan":
        segments.require_whole(tx, tenant)  # a segment that is hidden from a deletion would keep its keys
        return cls(tx, tenant, Holds(tx, tenant, with_journal=True))

    def ask(self, kind: Literal["erase", "expire"], targets: list[tuple[Segment, int]]) -> list[bool]:
        """Whether policy lets each segment be deleted, given the deadline in question. Refusals are noted."""
        guarded.require_latest(self.tx, SegmentRow, [segment.id for segment, _ in targets])
        return self.put(kind, [Target(self.holds.on(each), each.minimum, deadline) for each, deadline in targets])

    def put(self, kind: Literal["erase", "expire"], questions: list[Target]) -> list[bool]:
        tx = self.tx
        doubt = tx.clock.latest - tx.clock.earliest  # what the ledger tolerates is no part of it
        answers = tx.ledger.policy(tx).blockers(kind, questions, tx.clock.latest, doubt, 0)
        for question, blockers in zip(questions, answers, strict=True):
            if blockers:
                self.blockers.update(blockers)
                self.blocking_holds.update(question.holds)
                self.minimum = max(self.minimum, question.minimum)
        return [not blockers for blockers in answers]

    def edit(self, segment: Segment) -> Segment:
        return self.after.setdefault(segment.id, replace(segment, closed=True))

    def destroy_source(self, segment: Segment) -> None:
        segment = self.edit(segment)
        self.events += segment.stored.bit_count()
        segment.source_kept, segment.label = False, b""
        self.destroyed.add(segment.id)

    def destroy_memory(self, segment: Segment) -> None:
        segment = self.edit(segment)
        segment.memory_kept, segment.memory_label, segment.also_about = False, b"", b""
        segment.folded, segment.others_folded = b"", b""
        self.destroyed.add(segment.id)

    def items(self) -> Counter[str]:
        """By store, the items that would go, in every generation."""
        counts: Counter[str] = Counter()
        for header in memory.of_segments(self.tx, self.destroyed):
            counts[header.store] += 0 if header.has_key(self.after[header.segment]) else header.items
        return counts

    def commit(
        self, permit: Permit, kind: Literal["erasure", "sweep"], subject: str | None = None, **facts: Any
    ) -> str:
        """Mark the segments and raise the epoch, in the plan's transaction. Gives the id of the receipt to come."""
        tx, deletion_id = self.tx, new_id("er" if kind == "erasure" else "sw")
        stores = guarded.rows(tx, StoreRow, StoreRow.tenant == self.tenant, order=StoreRow.name)
        items, sinks = self.items(), purging.listed(tx, SinkRow.tenant == self.tenant)
        statement = {
            "id": deletion_id,
            "kind": kind,
            "status": "deferred" if self.waiting else "complete",
            "ledger": tx.state.ledger,
            "tenant": self.tenant,
            "principal": permit.principal.id,
            "purpose": permit.purpose,
            "requested": iso_second(tx.now),
            "policy": {"hash": tx.ledger.policy(tx).hash, "decision": "allow", "withheld_for": sorted(self.blockers)},
            "holds": {"checked": self.holds.count, "blocking": sorted(self.blocking_holds)},
            "events": self.events,
            "events_deferred": self.deferred,
            "items": items.total(),
            "keys_destroyed": len(shredding.condemned_keys(tx.ledger, [self.after[each] for each in self.destroyed])),
            "stores": [{"store": store.public_name, "removed": items[store.id]} for store in stores],
            "sinks": [{"id": row.id, "sink": row.name, "kind": row.kind, "status": "pending"} for row in sinks],
            "key_copies": key_copies.listed(tx.ledger),
            "similar_subjects": len(self.similar_subjects),
            "not_covered": self._not_covered(),
            **facts,
        }
        for segment in self.after.values():
            segment.deletion = deletion_id
        segments.save(tx, self.after.values())
        deferred = sorted(each for each, segment in self.after.items() if segment.awaits_erasure)
        touched = {"ids": sorted(self.destroyed), "deferred": deferred, "stores": [store.id for store in stores]}
        row = Deletion(id=deletion_id, tenant=self.tenant, statement=statement, segments=touched, receipt={})  # type: ignore[typeddict-item]
        row.awaiting = bool(sinks or statement["key_copies"])
        row.version = tx.state.shred_through = tx.version
        guarded.save(tx, row)
        tx.raise_epoch(self.tenant)
        action, reached = "erase" if kind == "erasure" else "sweep", audit.subjects_of(self.after.values())
        tx.record(permit, action, receipt=deletion_id, subject=subject, subjects=reached, events=self.events)
        tx.effect = outages.effect_of_deletions([deletion_id])
        return deletion_id

    def _not_covered(self) -> dict[str, Any]:
        since = min((segment.first_recorded for segment in self.after.values()), default=self.tx.now)
        shown = guarded.rows(self.tx, Disclosure, Disclosure.tenant == self.tenant, col(Disclosure.time) >= since)
        backed_up = self.tx.ledger.keystore.mark(key_backup_file.TIME_MARK)
        abandoned = guarded.rows(self.tx, SinkRow, SinkRow.tenant == self.tenant, SinkRow.closed == "abandoned")
        return {
            "key_backups": "Older copies of the keys still open older copies of the ledger, until they are destroyed.",
            "last_key_backup": iso_second(backed_up) if backed_up else None,
            "exports": "Exports, and whatever callers kept of what they read.",
            "adopted_stores": "Stores that Sourcekeep did not build, and the files that were imported.",
            "sinks": "A sink's own backups, logs and freed pages.",
            "abandoned_sinks": sorted({row.name for row in abandoned}),
            "remote_models": sorted(row.model for row in shown),
        }


@dataclass(frozen=True)
class ReceiptPage:
    receipts: list[Receipt]
    next_cursor: str | None


def finished_receipts(ledger: Ledger, tenant: str, ids: list[str]) -> list[Receipt]:
    """Take the steps after the first. The caller must not be keeping writers out, since sinks can be slow."""
    with outages.after_commit(outages.effect_of_deletions(ids)):
        shredding.finish_deletions(ledger)
        purging.purge_copies(ledger, tenant)
        with ledger.read() as tx:
            return [guarded.rows(tx, Deletion, Deletion.id == each)[0].receipt for each in ids]


def destroy_keys(ledger: Ledger, receipt_id: str) -> None:
    """The steps that need no sink, for a deletion that has just been committed."""
    with outages.after_commit(outages.effect_of_deletions([receipt_id])):
        shredding.finish_deletions(ledger)


def unpurged_sinks(*receipts: Receipt | None) -> list[str]:
    return sorted({sink["sink"] for each in receipts if each for sink in each["sinks"] if sink["status"] != "purged"})


def shortfalls(ledger: Ledger, *receipts: Receipt | None, sinks: Iterable[str] = ()) -> list[str]:
    """Why these receipts are incomplete, with what to do. `sinks` are others that are known not to have answered."""
    found = [receipt for receipt in receipts if receipt]
    lines = [
        f"The sink '{sink}' did not answer, and may still hold it. Each sweep tries again; see: sourcekeep sink list"
        for sink in sorted({*sinks, *unpurged_sinks(*found)})
    ]
    copies = {copy for receipt in found for copy in key_copies.pending(receipt)}
    lines += [key_copies.advice(ledger, copy) for copy in sorted(copies)]
    if any(receipt.get("similar_subjects") for receipt in found):
        lines.append(
            "Data under a similar name was not erased. Erase that too or, if it is another person's, add --exact."
        )
    return lines


def get_receipt(ledger: Ledger, permit: Permit, receipt_id: str) -> Receipt:
    with ledger.read() as tx:
        if guarded.first(tx, Deletion, Deletion.id == receipt_id, Deletion.tenant == permit.tenant) is None:
            raise NotFound("There is no receipt with that id.", "sourcekeep receipt list")
    return finished_receipts(ledger, permit.tenant, [receipt_id])[0]


def list_receipts(
    ledger: Ledger, permit: Permit, *, after: int = -1, limit: int | None = None, newest_first: bool = False
) -> ReceiptPage:
    order, rest = queries.paged(Deletion.version, after, newest_first)
    with ledger.read() as tx:
        where = Deletion.tenant == permit.tenant, rest
        found = guarded.rows(tx, Deletion, *where, order=order, limit=limit and limit + 1)
    page = found[:limit]
    return ReceiptPage([row.receipt for row in page if row.receipt], str(page[-1].version) if found != page else None)


def note_disclosure(tx: Transaction, tenant: str, model: str) -> None:
    row = Disclosure(id=f"{tenant}/{model}", tenant=tenant, model=model, time=tx.now)
    guarded.save(tx, row)
