"""Gather the facts for a verdict, and report it."""

from contextlib import suppress
from dataclasses import dataclass, replace

from sqlalchemy import or_
from sqlmodel import col

from sourcekeep.errors import IntegrityFailure, KeyMissing, NotFound, OutOfStep, UsageError
from sourcekeep.ledger import database, events
from sourcekeep.ledger.core import Caller, Transaction
from sourcekeep.ledger.keyring import Keyring
from sourcekeep.ledger.segments import Segment
from sourcekeep.ledger.tables import Deletion, Generation, Run, StoreRow
from sourcekeep.ledger.times import iso, iso_deadline, iso_second
from sourcekeep.repair import adoptions, evidence, generations, recipes, runs, schedules, stores
from sourcekeep.repair.adoptions import Adopted
from sourcekeep.repair.budget import Limits, Spend
from sourcekeep.repair.evidence import Evidence
from sourcekeep.repair.generations import Live
from sourcekeep.repair.options import StoreOptions
from sourcekeep.repair.runs import RunSummary
from sourcekeep.repair.runtime import Runtime
from sourcekeep.repair.stores import Store
from sourcekeep.repair.verdict import Facts, Proof, Reason, Status, decide


@dataclass(frozen=True)
class EvidenceCount:
    required: int
    retained: int


@dataclass(frozen=True)
class AcceptedLoss:
    reason: str
    events: int


@dataclass(frozen=True)
class Verdict:
    store: str
    generation: int | None
    status: Status
    reasons: list[Reason]
    evidence: EvidenceCount
    accepted_losses: list[AcceptedLoss]
    estimate: Spend | None
    limits: Limits
    last_drill: RunSummary | None
    checked_at: str | None  # when the source was last read in full, by a drill, a full repair or verify
    live: Live
    valid_until: str | None  # when retention next takes required evidence
    as_of: str
    next_step: str | None
    adopted: Adopted | None = None


@dataclass(frozen=True)
class VerdictChange:
    store: str
    tenant: str
    before: Status
    after: Status
    reasons: list[str]


def recoverable(
    runtime: Runtime,
    caller: Caller,
    name: str,
    subject: str | None = None,
    generation: int | None = None,
    at: float | None = None,
    *,
    reread: bool = True,
) -> Verdict:
    """Without `reread`, an adopted store is taken as it was last read: monitoring asks every few seconds."""
    ledger = runtime.ledger
    try:
        Keyring.load(ledger.keystore)  # afresh, though a server has the keys in memory
        ledger.authorize(caller, "verdict.read", subject)
        with ledger.read() as tx:
            if at is not None and at < tx.now - 60:
                raise UsageError("A verdict can be forecast, but not given for the past.", "give a later time")
            store = stores.find(runtime, tx, caller.tenant, name)
        if reread:
            adoptions.refresh(store)
        with ledger.read() as tx:
            store = stores.find(runtime, tx, caller.tenant, name)
            hashed = ledger.keys.subject(caller.tenant, subject) if subject else None
            chosen = (
                generations.active(tx, store) if generation is None else generations.numbered(tx, store, generation)
            )
            return judge(tx, store, chosen, hashed, max(tx.now, at or 0))
    except (KeyMissing, OutOfStep) as error:
        return _without_keys(runtime, caller, name, error)


def judge(
    tx: Transaction, store: Store, generation: Generation | None, subject: bytes | None = None, at: float | None = None
) -> Verdict:
    now, spec = tx.now if at is None else at, store.spec_if_known
    found = adoptions.survey(tx, store, spec, now, subject)
    live = generations.live(tx, generation, found, now)
    size = (evidence.survey(tx, store.segments(tx), spec, now) if subject else found).size()
    facts = _facts(tx, store, generation, found, size, now)
    status, reasons = decide(facts)
    drill, checked = (
        runs.latest(tx, store, Run.kind == "drill"),
        runs.latest(tx, store, col(Run.passed), col(Run.from_scratch)),
    )
    if drill and drill.report["live"]["generation"] == live.generation and not subject:
        live = replace(live, corrupt=drill.report["live"]["corrupt"])
    adopted = adoptions.summary(tx, store)
    checked_at = max(tx.state.verified, checked.finished if checked else 0)
    deadline = min((found.segments[each].source_deadline for each in found.usable), default=0)
    return Verdict(
        store.name,
        live.generation,
        status,
        reasons,
        EvidenceCount(facts.required, facts.retained),
        accepted_losses(store, generation, found),
        facts.estimate,
        facts.limits,
        runs.summary(drill) if drill else None,
        iso_second(checked_at) if checked_at else None,
        adopted_live(adopted) if adopted and not generation else live,
        iso_deadline(deadline),
        iso_second(now),
        next_step(store, reasons, live, old=bool(generation and generation.id != store.row.active)),
        adopted,
    )


def _facts(
    tx: Transaction, store: Store, generation: Generation | None, found: Evidence, size: int, now: float
) -> Facts:
    try:
        recipe, conditions = recipes.fingerprint(recipes.recipe(store)), recipes.conditions(store)
        refusal = _reader_refused(tx, store, found)
    except (NotFound, UsageError):  # a model has left the settings, so nothing is proven
        recipe, conditions, refusal = "", "", None
    proving = or_(col(Run.kind) == "drill", col(Run.passed) & col(Run.from_scratch))
    proof = runs.latest(tx, store, proving, Run.recipe == recipe, Run.limits == conditions)
    measured = runs.latest(tx, store, col(Run.passed), col(Run.from_scratch), Run.recipe == recipe)
    overdue = {each: segment for each, segment in found.segments.items() if now >= segment.source_deadline}
    orphans = generations.readable_rows(tx, generation, Evidence(overdue, {}, {}), now)
    facts = evidence_facts(tx, store, generation, found, now)
    return replace(
        facts,
        fault=facts.fault or refusal,
        orphans=sum(row.items for row in orphans.values()),
        proof=_proof(store, proof) if proof else None,
        proven_otherwise=runs.latest(tx, store, col(Run.passed), col(Run.from_scratch)) is not None,
        estimate=runs.scaled(store, measured, size) if measured else None,
    )


def _reader_refused(tx: Transaction, store: Store, found: Evidence) -> Reason | None:
    """Then no rebuild could pass its gate of answers."""
    classes = {found.segments[each].retention for each in found.usable} if store.options.min_answers else set()
    if denied := evidence.denied_classes(tx, classes, store.reader):
        message = f"Policy does not let the reader '{store.options.reader}' see the retention class '{min(denied)}'."
        return Reason("policy_denied", message, store.command("store set", "--reader MODEL"))
    return None


def adopted_live(adopted: Adopted) -> Live:
    """Until its first repair, the items of an adopted store are those outside."""
    return Live(None, missing=adopted.items) if adopted.fault else Live(None, adopted.items)


def evidence_facts(tx: Transaction, store: Store, generation: Generation | None, found: Evidence, now: float) -> Facts:
    missing = evidence.less(found.losses, store.row.baseline, generation.losses if generation else {})
    written_off = evidence.totals(evidence.less(found.losses, missing))
    notes = _notes(tx, found, missing)
    unsourced = sum(each.startswith(adoptions.ITEM) for each in missing)
    return Facts(
        now,
        found.retained,
        store.limits,
        evidence.totals(missing),
        written_off,
        notes,
        unsourced,
        fault=_ledger_fault(tx),
    )


def _ledger_fault(tx: Transaction) -> Reason | None:
    damage = events.known_damage(tx)
    if events.SEGMENTS_ALTERED in damage:
        mend = tx.ledger.config.restore_in_place
        return Reason("corrupt", "The ledger's record of its segments was changed outside Sourcekeep.", mend)
    if events.DATABASE_UNSOUND in damage:
        return Reason("corrupt", "The ledger's database was found damaged, and could not be read.", "sourcekeep verify")
    return None


def accepted_losses(store: Store, generation: Generation | None, found: Evidence) -> list[AcceptedLoss]:
    since_added = evidence.less(found.losses, store.row.baseline)
    accepted = evidence.less(since_added, evidence.less(since_added, generation.losses if generation else {}))
    return [AcceptedLoss(reason, count) for reason, count in evidence.totals(accepted).items()]


def changes(runtime: Runtime, tx: Transaction, changed: dict[int, Segment]) -> list[VerdictChange]:
    """The verdicts that would change, in status or in reasons, if the segments became these."""
    tenants, found = {segment.tenant for segment in changed.values()}, []
    surveys: dict[object, Evidence] = {}  # stores mostly share their scope, and what their models may see
    for row in database.rows(tx.db, StoreRow, col(StoreRow.tenant).in_(tenants), order=StoreRow.name):
        with suppress(IntegrityFailure):  # a store whose record is damaged has no verdict, and must not stop an erasure
            store = stores.checked(runtime, row)
            spec, generation = store.spec_if_known, generations.active(tx, store)
            denied = spec and frozenset(evidence.denied_classes(tx, set(tx.ledger.config.classes), spec))
            if (
                alike := (row.tenant, row.subject, store.options.retention, denied, row.adopted and row.id)
            ) not in surveys:
                surveys[alike] = adoptions.survey(tx, store, spec)
            later = surveys[alike].amended(
                changed, evidence.survey(tx, list(filter(store.takes_in, changed.values())), spec)
            )
            before, after = (
                decide(_facts(tx, store, generation, each, each.size(), tx.now)) for each in (surveys[alike], later)
            )
            codes = [reason.code for reason in after[1]]
            if (before[0], [reason.code for reason in before[1]]) != (after[0], codes):
                found.append(VerdictChange(store.name, row.tenant, before[0], after[0], codes))
    return found


def next_step(store: Store, reasons: list[Reason], live: Live, *, old: bool = False) -> str | None:
    codes = {reason.code for reason in reasons}
    if step := next((reason.next_step for reason in reasons if reason.next_step), None):
        return step
    if old:
        return store.command("recoverable")
    if "key_missing" in codes:
        return "sourcekeep keys restore FILE"
    if "policy_denied" in codes:
        return store.command("store set", f"--{store.use} MODEL")
    if "no_evidence" in codes:
        return "sourcekeep ingest FILE"
    losses = codes & {"erased", "expired", "never_retained", "lost", "restricted", "corrupt"}
    if losses or "orphans" in codes:
        return store.command(
            "repair", *(["--accept-loss"] if losses else []), *(["--drop-orphans"] if "orphans" in codes else [])
        )
    if "over_limit" in codes:
        return store.command("store set", "--max-tokens N --max-usd X --max-seconds N")
    if codes and (live.generation or store.row.adopted):
        return store.command("drill")
    if store.row.adopted and live.generation is None:
        return None
    return store.command("repair") if live.generation is None or live.missing or live.corrupt or live.stale else None


def _proof(store: Store, run: Run) -> Proof:
    failure = " ".join(reason["message"] for reason in run.report["reasons"])
    return Proof(run.passed, iso_second(run.finished), schedules.fresh_until(store.options, run.finished), failure)


def _notes(tx: Transaction, found: Evidence, missing: evidence.Losses) -> dict[str, str]:
    notes = {}
    if expired := [
        found.segments[int(each)].source_deadline for each, reasons in missing.items() if "expired" in reasons
    ]:
        notes["expired"] = (
            f" on {iso(max(expired))[:10]}" if len(set(expired)) == 1 else f" by {iso(max(expired))[:10]}"
        )
    receipts = {found.segments[int(each)].deletion for each, reasons in missing.items() if "erased" in reasons}
    erasures = [each for each in receipts if each.startswith("er_")][:500]
    if last := database.first(tx.db, Deletion, col(Deletion.id).in_(erasures), order=col(Deletion.version).desc()):
        notes["erased"] = (
            f"{', the last' if len(receipts) > 1 else ''} on {last.statement['requested'][:10]} (receipt {last.id})"
        )
    return notes


def _without_keys(runtime: Runtime, caller: Caller, name: str, error: KeyMissing | OutOfStep) -> Verdict:
    """Nothing can be authenticated, so nothing counts as retained."""
    runtime.ledger.authorize_without_keys(caller, "verdict.read")
    with runtime.ledger.unchecked() as tx:
        row = stores.find_row(tx, caller.tenant, name)
        store = Store(runtime, row, StoreOptions(**row.options))
        required = sum(segment.retained(tx.now).bit_count() for segment in store.segments(tx))
    fault = Reason("key_missing" if isinstance(error, KeyMissing) else "lost", error.message, error.next_step)
    status, reasons = decide(Facts(tx.now, 0, store.limits, fault=fault))
    count, now = EvidenceCount(required, 0), iso_second(tx.now)
    return Verdict(
        name,
        None,
        status,
        reasons[:1],
        count,
        [],
        None,
        store.limits,
        None,
        None,
        Live(None),
        None,
        now,
        error.next_step,
    )
