"""Say beforehand which verdicts an erasure, or a move of deadlines, would change."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from sqlmodel import col

from sourcekeep.errors import IntegrityFailure
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import StoreRow
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.adoption import store_evidence
from sourcekeep.repair.stores import generations, runs, stores
from sourcekeep.repair.stores.evidence import Evidence, denied_classes, survey
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.verdict.gathering import Snapshot, gather_facts
from sourcekeep.repair.verdict.verdict import decide
from sourcekeep.results import VerdictChange


class _SurveyKey(NamedTuple):
    """All that a store's survey depends on. Most stores agree in it, so one survey serves them all."""

    tenant: str
    subject: bytes
    retention: str | None
    denied_classes: frozenset[str] | None  # None if its model has left the settings
    adopted_store: str | None  # its id, since an adopted store has losses of its own


def verdict_changes(runtime: Runtime, tx: Transaction, changed: dict[int, Segment]) -> list[VerdictChange]:
    """Return the verdicts that would change, in status or in reasons, if the segments became as in `changed`."""
    tenants = {segment.tenant for segment in changed.values()}
    surveys: dict[_SurveyKey, Evidence] = {}
    changes = []
    for row in guarded.rows(tx, StoreRow, col(StoreRow.tenant).in_(tenants), order=StoreRow.name):
        with suppress(IntegrityFailure):  # A store whose runs are damaged has no verdict, and must not stop an erasure.
            store = stores.from_row(runtime, row)
            key = _survey_key(tx, store)
            if key not in surveys:
                surveys[key] = store_evidence.survey_store(tx, store, store.known_makers)
            change = _compare_verdicts(tx, store, surveys[key], changed)
            if change:
                changes.append(change)
    return changes


def _survey_key(tx: Transaction, store: Store) -> _SurveyKey:
    denied = None
    if models := store.known_makers:
        denied = frozenset(denied_classes(tx, set(tx.ledger.config.classes), models))

    return _SurveyKey(
        tenant=store.row.tenant,
        subject=store.row.subject,
        retention=store.options.retention,
        denied_classes=denied,
        adopted_store=store.row.id if store.row.adopted else None,
    )


def _compare_verdicts(
    tx: Transaction, store: Store, evidence: Evidence, changed: dict[int, Segment]
) -> VerdictChange | None:
    """Decide on the evidence as it is and as it would be, and return the difference if there is one."""
    today = Snapshot(
        tx=tx,
        store=store,
        generation=generations.active(tx, store),
        evidence=evidence,
        past_runs=runs.list_runs(tx, store.row),
        now=tx.now,
    )
    still_in_scope = list(filter(store.covers_segment, changed.values()))
    resurveyed = survey(tx, still_in_scope, store.known_makers)
    afterwards = replace(today, evidence=evidence.amended(changed, resurveyed))

    before = decide(gather_facts(today))
    after = decide(gather_facts(afterwards))
    if before.codes == after.codes:  # The status follows from the codes.
        return None
    return VerdictChange(
        store=store.name, tenant=store.row.tenant, before=before.status, after=after.status, reasons=after.codes
    )
