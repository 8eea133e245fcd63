"""Gather the facts for a verdict, and report it."""

import math
from contextlib import suppress
from dataclasses import replace

from pydantic import ValidationError
from sqlmodel import col

from sourcekeep import results
from sourcekeep.errors import IntegrityFailure, KeyMissing, NotFound, OutOfStep, SourcekeepError, UsageError
from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.base.times import iso, iso_deadline, iso_second
from sourcekeep.ledger.core import guarded, missing_keys
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.core.timekeeping import ClockDoubted
from sourcekeep.ledger.db import failures
from sourcekeep.ledger.db.tables import Adoption, AppliedPolicy, Damage, Deletion, Generation, Run, StoreRow
from sourcekeep.ledger.histories import events, segments
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.ledger.keys.keyring import Keyring
from sourcekeep.repair.adoption import adoptions
from sourcekeep.repair.stores import evidence, generations, proving, recipes, runs, stores
from sourcekeep.repair.stores.evidence import Evidence
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.verdict.verdict import Facts, Proof, decide
from sourcekeep.results import Adopted, Live, Reason, Verdict, VerdictChange

_IMPORT = "sourcekeep ingest FILE"


def recoverable(
    runtime: Runtime,
    permit: Permit,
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
        if permit.fault:
            raise permit.fault
        Keyring.load(ledger.keystore)  # afresh, though a server has the keys in memory
        with ledger.read() as tx:
            if at is not None and at < tx.now - 60:
                raise UsageError("A verdict can be forecast, but not given for the past.", "give a later time")
            missing_keys.require_newest(tx)
            store = stores.find(runtime, tx, permit.tenant, name)
        if reread:
            adoptions.refresh(store)
        hashed = ledger.keys.subject(permit.tenant, subject) if subject else None
        with events.noting_unsoundness(ledger):
            return _checked_verdict(store, generation, hashed, at or 0)
    except (KeyMissing, OutOfStep, guarded.Altered, failures.Unsound) as error:
        return _unvouched(runtime, permit, name, error)


def _checked_verdict(store: Store, number: int | None, subject: bytes | None, at: float) -> Verdict:
    """If the oldest or the newest segment does not open, the others are read too, so that the counts are true."""
    ledger, damage_is_known = store.runtime.ledger, False
    while True:
        with ledger.read() as tx:
            store = replace(store, row=stores.find_again(tx, store))
            generation = generations.active(tx, store) if number is None else generations.numbered(tx, store, number)
            now = max(tx.now, at)
            found = adoptions.survey(tx, store, store.spec_if_known, now, subject)
            if damage_is_known or not evidence.damage(tx, found, evidence.oldest_and_newest(found)):
                return judge(tx, store, generation, found, now, subject)
            damage = evidence.damage(tx, found, found.usable)
        with ledger.write() as tx:
            events.record_damage(tx, damage)
        damage_is_known = True


def judge(
    tx: Transaction,
    store: Store,
    generation: Generation | None,
    found: Evidence,
    now: float,
    subject: bytes | None = None,
) -> Verdict:
    """`found` is the evidence as of `now`: of the subject, if one is given."""
    spec, past = store.spec_if_known, runs.of_store(tx, store.row)
    live = generations.live(tx, generation, found, now)
    size = (evidence.survey(tx, store.segments(tx), spec, now) if subject else found).size()
    facts = _facts(tx, store, generation, past, found, size, now)
    status, reasons = decide(facts)
    if _keys_were_given_up(tx, found):
        reasons = [replace(r, next_step=r.next_step or _IMPORT) if r.code == "key_missing" else r for r in reasons]
    drill = next((run for run in past if run.kind == "drill"), None)
    checked = next((run for run in past if run.passed and run.from_scratch), None)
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
        results.Evidence(facts.required, facts.retained),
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
        confirmation(tx, store, generation, found) if (facts.missing or facts.orphans) and not subject else None,
    )


def _facts(
    tx: Transaction,
    store: Store,
    generation: Generation | None,
    past: list[Run],
    found: Evidence,
    size: int,
    now: float,
) -> Facts:
    try:
        recipe, conditions = recipes.fingerprint(recipes.recipe(store)), recipes.conditions(store)
        refusal = _reader_refused(tx, store, found)
    except (NotFound, UsageError):  # a model has left the settings, so nothing is proven
        recipe, conditions, refusal = "", "", None
    proof = proving.deciding_run(past, recipe, conditions)
    rebuilds = [run for run in past if run.passed and run.from_scratch]
    measured = next((run for run in rebuilds if run.recipe == recipe), None)
    doubt = ClockDoubted(tx.clock.jump) if tx.clock.doubted else None

    facts = evidence_facts(tx, store, generation, found, now)
    return replace(
        facts,
        fault=facts.fault or refusal,
        orphans=sum(generations.orphans_listed(generation, found, now).values()),
        proof=_proof(store, proof) if proof else None,
        proven_otherwise=bool(rebuilds),
        changed_model=proving.changed_model(past, proof) if proof else None,
        adopted=bool(store.row.adopted),
        comparison=_comparison(tx, store, proving.last_comparison(past, recipe, conditions)),
        doubted_clock=Reason(doubt.code, doubt.message, doubt.next_step) if doubt else None,
        estimate=runs.scaled(store, measured, size) if measured else None,
    )


def _keys_were_given_up(tx: Transaction, found: Evidence) -> bool:
    """Whether a restore of the keys has already failed to bring back all those that are missing."""
    keyless = [int(segment) for segment, reasons in found.losses.items() if "key_missing" in reasons]
    return bool(keyless) and max(keyless) <= missing_keys.given_up_through(tx.ledger.keystore)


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


def unaccepted(store: Store, generation: Generation | None, found: Evidence) -> evidence.Losses:
    """The losses that count against a generation."""
    return evidence.less(found.losses, store.row.baseline, generation.losses if generation else {})


def confirmation(tx: Transaction, store: Store, generation: Generation | None, found: Evidence) -> str:
    """A digest of all that accepting the loss and dropping the orphans would give up."""
    orphans = sorted(generations.orphans_listed(generation, found, tx.now))
    return tx.ledger.keys.hash("losses", store.row.id, canonical([unaccepted(store, generation, found), orphans])).hex()


def evidence_facts(tx: Transaction, store: Store, generation: Generation | None, found: Evidence, now: float) -> Facts:
    _require_latest(tx, store)
    missing = unaccepted(store, generation, found)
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


def _require_latest(tx: Transaction, store: Store) -> None:
    """Each row was authenticated as it was read. This finds one that is missing, or is an earlier one put back."""
    segments.require_whole(tx, store.row.tenant)
    guarded.require_latest(tx, StoreRow, [store.row.id])
    guarded.require_latest(tx, Generation, [store.row.active] if store.row.active else [])
    guarded.require_latest(tx, Adoption, [store.row.id] if store.row.adopted else [])
    guarded.require_latest(tx, Damage)
    guarded.require_latest(tx, AppliedPolicy)


def _ledger_fault(tx: Transaction) -> Reason | None:
    damage = events.known_damage(tx)
    if events.ROWS_ALTERED in damage:
        mend = tx.ledger.config.restore_in_place
        return Reason("corrupt", "Rows of the ledger were changed outside Sourcekeep.", mend)
    if events.DATABASE_UNSOUND in damage:
        return Reason("corrupt", "The ledger's database was found damaged, and could not be read.", "sourcekeep verify")
    return None


def accepted_losses(store: Store, generation: Generation | None, found: Evidence) -> list[results.Loss]:
    since_added = evidence.less(found.losses, store.row.baseline)
    accepted = evidence.less(since_added, evidence.less(since_added, generation.losses if generation else {}))
    return [results.Loss(reason, count) for reason, count in evidence.totals(accepted).items()]


def changes(runtime: Runtime, tx: Transaction, changed: dict[int, Segment]) -> list[VerdictChange]:
    """The verdicts that would change, in status or in reasons, if the segments became these."""
    tenants, found = {segment.tenant for segment in changed.values()}, []
    surveys: dict[object, Evidence] = {}  # stores mostly share their scope, and what their models may see
    for row in guarded.rows(tx, StoreRow, col(StoreRow.tenant).in_(tenants), order=StoreRow.name):
        with suppress(IntegrityFailure):  # a store whose runs are damaged has no verdict, and must not stop an erasure
            store = stores.of_row(runtime, row)
            spec, generation = store.spec_if_known, generations.active(tx, store)
            denied = spec and frozenset(evidence.denied_classes(tx, set(tx.ledger.config.classes), spec))
            if (
                alike := (row.tenant, row.subject, store.options.retention, denied, row.adopted and row.id)
            ) not in surveys:
                surveys[alike] = adoptions.survey(tx, store, spec)
            later = surveys[alike].amended(
                changed, evidence.survey(tx, list(filter(store.takes_in, changed.values())), spec)
            )
            past = runs.of_store(tx, row)
            before, after = (
                decide(_facts(tx, store, generation, past, each, each.size(), tx.now))
                for each in (surveys[alike], later)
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
        return _IMPORT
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
    return Proof(run.kind, run.passed, run.finished, runs.fresh_until(store, run), failure)


def _comparison(tx: Transaction, store: Store, run: Run | None) -> Proof | None:
    """Once the adopted store is lost nothing newer can be had, and its last comparison is the one that matters."""
    if run is None:
        return None
    passed = all(gate["passed"] for gate in run.report["gates"] if gate["name"] == "fidelity")
    comparison = replace(_proof(store, run), passed=passed)
    adopted = adoptions.summary(tx, store)
    return replace(comparison, fresh_until=math.inf) if adopted and adopted.fault else comparison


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
    if last := guarded.first(tx, Deletion, col(Deletion.id).in_(erasures), order=col(Deletion.version).desc()):
        notes["erased"] = (
            f"{', the last' if len(receipts) > 1 else ''} on {last.statement['requested'][:10]} (receipt {last.id})"
        )
    return notes


def _unvouched(runtime: Runtime, permit: Permit, name: str, error: SourcekeepError) -> Verdict:
    """The keys, the journal or the rows cannot be relied on, so nothing counts as retained."""
    limits, required = runtime.limits, 0
    with runtime.ledger.unchecked() as tx, suppress(guarded.Altered, ValidationError, TypeError):
        store = stores.find(runtime, tx, permit.tenant, name)
        limits, required = store.limits, sum(segment.retained(tx.now).bit_count() for segment in store.segments(tx))
    code = {"key_missing": "key_missing", "out_of_step": "lost"}.get(error.code, "corrupt")
    return Verdict(
        store=name,
        generation=None,
        status="unavailable",
        reasons=[Reason(code, error.message, error.next_step)],
        evidence=results.Evidence(required, 0),
        accepted_losses=[],
        estimate=None,
        limits=limits,
        last_drill=None,
        checked_at=None,
        live=Live(None),
        valid_until=None,
        as_of=iso_second(tx.now),
        next_step=error.next_step,
    )
