"""Sign a report of what the ledger has on record for a period: verdicts, drills, erasures, holds and restores.

It is handed to people outside, so it holds only ids, times, counts and codes, and the public names of stores.
"""

from collections.abc import Iterator
from typing import cast

from sourcekeep.errors import IntegrityFailure, UsageError
from sourcekeep.ledger.access import audit, proofs
from sourcekeep.ledger.access.audit import AuditEntry
from sourcekeep.ledger.access.store_names import StoreNames
from sourcekeep.ledger.base.times import Period, iso_if_set, iso_second, parse_time
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import Deletion, ErasureRequestRow, HoldRow, StoreRow, VerdictSpan
from sourcekeep.ledger.deletion import summaries
from sourcekeep.ledger.verify import log_checks
from sourcekeep.ledger.verify.findings import Findings
from sourcekeep.repair.verdict import spans
from sourcekeep.repair.verdict.verdict import EXIT_STATUS
from sourcekeep.results import (
    PeriodReport,
    PeriodStatement,
    ReportedDrill,
    ReportedRestore,
    ReportedSpan,
    ReportedStore,
)

_INCONCLUSIVE_CODES = frozenset({"cancelled", "interrupted"})
_LEDGER_RESTORES = {"restore": "ledger", "keys.restore": "keys", "rehearse": "rehearsal"}  # their kinds, by action
_SIGNS_OF_LOSS = ("lost", "without_journal", "rotated_keys_lost", "events_without_keys")  # among a restore's details

_HOW_VERDICTS_ARE_KNOWN = (
    "A running server records each store's verdict once a minute. The time between two such looks counts only if they "
    "agree and, for recoverable, if nothing on record could have mended the store meanwhile. All other time is unknown."
)
_AS_OF_SIGNING = "Erasures, requests and holds are given as they stood when this report was signed."


def sign(ledger: Ledger, permit: Permit, since: float, until: float | None) -> PeriodReport:
    """Put the tenant's report in the log, and return it signed. It runs through the second `until`, or until now."""
    with ledger.read() as tx:
        period = _period(tx, since, until)
        _require_whole_record(tx)
        statement = _statement(tx, permit, period)
    return cast(PeriodReport, proofs.attest(ledger, statement))


def _period(tx: Transaction, since: float, until: float | None) -> Period:
    last = tx.clock.own
    if since > last:
        raise UsageError("The period begins in the future.", "give an earlier start")
    if until is not None:
        last = min(last, until)
    if int(since) > int(last):
        raise UsageError("The period ends before it begins.", "give an earlier start, or a later end")
    return Period(int(since), int(last) + 1)


def _require_whole_record(tx: Transaction) -> None:
    """Raise if an entry or a row was dropped or changed, since a signature would vouch for what is left."""
    findings = Findings()
    log_checks.check_tree(tx, findings)
    log_checks.check_acts(tx, findings)
    faults = " ".join(finding.message for finding in findings.report().findings)
    if faults:
        raise IntegrityFailure(f"No report was signed. {faults}", "sourcekeep verify")
    for table in (StoreRow, VerdictSpan, Deletion, ErasureRequestRow, HoldRow):
        guarded.require_latest(tx, table)


def _statement(tx: Transaction, permit: Permit, period: Period) -> PeriodStatement:
    tenant = permit.tenant
    names = StoreNames(tx, tenant)
    drills = [drill for drill in _drills(tx, tenant, names) if _is_within(period, drill["time"])]
    restores = [restore for restore in _restores(tx, tenant, names) if _is_within(period, restore["time"])]
    return PeriodStatement(
        ledger=tx.state.ledger,
        tenant=tenant,
        since=iso_second(period.start),
        until=iso_second(period.end - 1),
        stores=sorted(_stores(tx, tenant, period, names), key=lambda store: (store["store"], store["added"] or "")),
        drills=sorted(drills, key=lambda drill: drill["index"]),
        erasures=list(summaries.erasures(tx, tenant, period)),
        requests=list(summaries.requests_not_carried_out(tx, tenant, period)),
        holds=list(summaries.holds(tx, tenant, period)),
        restores=sorted(restores, key=lambda restore: restore["time"]),
        notes=[_HOW_VERDICTS_ARE_KNOWN, _AS_OF_SIGNING, *_what_may_be_missing(tx, period)],
        principal=permit.principal.id,
        purpose=permit.purpose,
        action="report",
        time=iso_second(tx.clock.own),
    )


def _stores(tx: Transaction, tenant: str, period: Period, names: StoreNames) -> Iterator[ReportedStore]:
    """Yield each store that existed at any time in the period."""
    added = _times_by_store(audit.entries_of(tx, ["store.add", "store.adopt"], tenant=tenant))
    added |= {row.id: int(row.created) for row in guarded.rows(tx, StoreRow, StoreRow.tenant == tenant)}
    removed = _times_by_store(audit.entries_of(tx, ["store.remove"], tenant=tenant))

    for store_id in {*added, *removed, *spans.stores_on_record(tx, tenant, period)}:
        if not period.overlaps(added.get(store_id, 0), removed.get(store_id)):
            continue
        start = max(period.start, added.get(store_id, 0))
        end = min(period.end, removed.get(store_id, period.end), int(tx.clock.own))
        timeline = spans.timeline(tx, store_id, Period(start, end))

        seconds = dict.fromkeys([*EXIT_STATUS, spans.UNKNOWN], 0)
        for stretch in timeline:
            seconds[stretch.status] += stretch.end - stretch.start
        yield ReportedStore(
            store=names.public_name(store_id),
            id=store_id,
            added=iso_if_set(added.get(store_id)),
            removed=iso_if_set(removed.get(store_id)),
            seconds=seconds,
            spans=list(map(_span, timeline)),
        )


def _times_by_store(entries: list[AuditEntry]) -> dict[str, int]:
    return {entry.details["store"]: int(parse_time(entry.time)) for entry in _readable(entries)}


def _span(stretch: spans.Stretch) -> ReportedSpan:
    return ReportedSpan(
        status=stretch.status, reasons=stretch.reasons, began=iso_second(stretch.start), ended=iso_second(stretch.end)
    )


def _drills(tx: Transaction, tenant: str, names: StoreNames) -> Iterator[ReportedDrill]:
    """Yield every drill on record. One that began and has no report died, or is still running."""
    begun: dict[str, AuditEntry] = {}  # by the store's name
    for entry in _readable(audit.entries_of(tx, ["drill.start", "drill"], tenant=tenant)):
        store = names.in_details(entry.details)["store"]
        earlier_start = begun.pop(store, None)
        if entry.action == "drill":
            yield _finished_drill(entry, store)
            continue
        if earlier_start:
            yield _unfinished_drill(earlier_start, store)
        begun[store] = entry
    for store, entry in begun.items():
        yield _unfinished_drill(entry, store)


def _finished_drill(entry: AuditEntry, store: str) -> ReportedDrill:
    report = entry.details
    if report["passed"]:
        result = "passed"
    elif _INCONCLUSIVE_CODES.isdisjoint(report["reasons"]):
        result = "failed"
    else:
        result = "inconclusive"
    return ReportedDrill(
        store=store,
        time=entry.time,
        result=result,
        reasons=report["reasons"],
        sampled=report["sampled"],
        seconds=report["spent"]["seconds"],
        verdict=report["status"],
        index=entry.index,
    )


def _unfinished_drill(start: AuditEntry, store: str) -> ReportedDrill:
    return ReportedDrill(
        store=store,
        time=start.time,
        result="unfinished",
        reasons=[],
        sampled=None,
        seconds=None,
        verdict=None,
        index=start.index,
    )


def _restores(tx: Transaction, tenant: str, names: StoreNames) -> Iterator[ReportedRestore]:
    """Yield every restore on record. One of the ledger concerns every tenant, so its counts are left out."""
    for entry in _readable(audit.entries_of(tx, list(_LEDGER_RESTORES), tenant=None)):
        if not entry.details.get("ok", True):
            result = "failed"
        elif any(map(entry.details.get, _SIGNS_OF_LOSS)):
            result = "with_losses"
        else:
            result = "complete"
        yield ReportedRestore(kind=_LEDGER_RESTORES[entry.action], time=entry.time, result=result, store=None)

    for entry in _readable(audit.entries_of(tx, ["sink.restore"], tenant=tenant)):
        store = names.public_name(entry.details["store"])
        yield ReportedRestore(kind="copy", time=entry.time, result="begun", store=store)


def _what_may_be_missing(tx: Transaction, period: Period) -> Iterator[str]:
    """Warn of each restore that may have taken entries about the period out of the audit trail."""
    for entry in audit.entries_of(tx, ["restore"], tenant=None):
        if parse_time(entry.time) < period.start:
            continue
        missing = "Drills and restores"
        if entry.details.get("without_journal") or entry.details.get("rotated_keys_lost"):
            missing = "Records of any kind"
        yield f"The ledger was restored from a backup at {entry.time}. {missing} from before then may be missing here."


def _readable(entries: list[AuditEntry]) -> list[AuditEntry]:
    """Leave out the entries whose key a restore gave up. `_what_may_be_missing` tells of that restore."""
    return [entry for entry in entries if not entry.details.get("key_lost")]


def _is_within(period: Period, time: str) -> bool:
    return period.start <= parse_time(time) < period.end
