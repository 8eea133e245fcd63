"""Acts of the ledger whose effect on stores' verdicts must be shown, which only this layer can see."""

from dataclasses import dataclass, field, replace
from typing import Any

from sourcekeep.api.operations.policies import custom_files
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import BadSetting
from sourcekeep.ledger.access import audit
from sourcekeep.ledger.base import outages
from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.core.confirmations import require_confirmed
from sourcekeep.ledger.core.ledger import Caller, Ledger, Transaction
from sourcekeep.ledger.deletion import deletions, erasure, expiry, holds, purging, retention
from sourcekeep.ledger.deletion.deletions import Plan
from sourcekeep.ledger.deletion.retention import Move
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.selection import Selector
from sourcekeep.policy import bundle, conformance
from sourcekeep.policy.decisions import Policy, Principal
from sourcekeep.repair.verdict import recoverability
from sourcekeep.repair.verdict.recoverability import VerdictChange


@dataclass(frozen=True)
class Erasure:
    dry_run: bool
    events: int = 0
    items: int = 0
    deferred: int = 0  # events that are restricted, and will be erased once nothing blocks it
    holds: list[str] = field(default_factory=list)
    stores: list[VerdictChange] = field(default_factory=list)
    receipt: dict[str, Any] | None = None
    unpurged_sinks: list[str] = field(default_factory=list)
    waiting: bool = False  # whether anything is restricted, which may be memory without events
    others_histories: int = 0  # how many of its histories are other people's, and are only also about the subject
    similar_subjects: list[str] = field(default_factory=list)  # other spellings of the subject, which it leaves
    incomplete: list[str] = field(default_factory=list)  # why its receipt is incomplete, if it is
    confirmation: str | None = None  # of a preview: an erasure that is given this reaches no further, or refuses

    def done(self, ledger: Ledger, receipt: dict[str, Any]) -> "Erasure":
        """This preview, as it was carried out."""
        return replace(
            self,
            dry_run=False,
            events=receipt["events"],
            items=receipt["items"],
            deferred=receipt["events_deferred"],
            receipt=receipt,
            unpurged_sinks=deletions.unpurged_sinks(receipt),
            incomplete=deletions.shortfalls(ledger, receipt),
            confirmation=None,
        )


@dataclass(frozen=True)
class Moved:
    dry_run: bool
    histories: int
    events: int  # destroyed at once
    items: int
    shortened: int
    extended: int
    minimum_cut: int
    stores: list[VerdictChange]
    confirmation: str  # a move that is given this does what this one shows, or refuses
    policy_changed: bool = False


@dataclass(frozen=True)
class Released:
    id: str
    erasures: list[dict[str, Any]]  # receipts of the deferred erasures that this finished
    incomplete: list[str]  # why any of them is incomplete


def erase(
    service: Service,
    caller: Caller,
    selector: Selector,
    *,
    defer: bool = False,
    exact: bool = False,
    dry_run: bool = False,
    confirmation: str | None = None,
) -> Erasure:
    selector.require_some()
    ledger = service.ledger
    ledger.authorize(caller, "erase", selector.subject)
    with ledger.exclusive():
        with erasure.refusals_recorded(ledger, caller, selector), ledger.read() as tx:
            plan = erasure.plan_erasure(tx, caller.tenant, selector, defer=defer, exact=exact)
            preview = _preview(service, plan, selector, defer)
        if dry_run:
            return preview
        require_confirmed(confirmation, preview.confirmation)
        receipt_id = erasure.commit_erasure(ledger, caller, selector, defer=defer, exact=exact)
    (receipt,) = deletions.finished_receipts(ledger, caller.tenant, [receipt_id])
    return preview.done(ledger, receipt)


def _preview(service: Service, plan: Plan, selector: Selector, defer: bool) -> Erasure:
    """What the subject adds to their own histories meanwhile is erased too, so it is no part of the confirmation."""
    keys = service.ledger.keys
    own = keys.subject(plan.tenant, selector.subject) if selector.subject else None
    others = {segment.history for segment in plan.after.values() if own and segment.subject != own}
    asked = canonical([plan.tenant, vars(selector), defer])
    return Erasure(
        dry_run=True,
        events=plan.events,
        items=plan.items().total(),
        deferred=plan.deferred,
        holds=sorted(plan.blocking_holds),
        stores=recoverability.changes(service.runtime, plan.tx, plan.after),
        waiting=plan.waiting,
        others_histories=len(others),
        similar_subjects=plan.similar_subjects,
        confirmation=keys.hash("erasure", asked, *erasure.others_reached(plan, selector)).hex(),
    )


def release_hold(service: Service, caller: Caller, hold_id: str) -> Released:
    holds.release(service.ledger, caller, hold_id)
    with outages.after(outages.Effect(f"The release of {hold_id}", "sourcekeep sweep")):
        receipts = erasure.finish_deferred(service.ledger, caller)
    return Released(hold_id, receipts, deletions.shortfalls(service.ledger, *receipts))


def set_retention(
    service: Service, caller: Caller, selector: Selector, name: str, *, dry_run: bool, confirmation: str | None = None
) -> Moved:
    selector.require_some()
    ledger = service.ledger
    ledger.config.retention(name)
    ledger.authorize(caller, "histories.set", selector.subject)
    with ledger.read() if dry_run else ledger.write() as tx:
        move = retention.plan_move(tx, selector.find_some(tx, caller.tenant), ledger.policy(tx), name)
        moved = _moved(service, tx, move, dry_run, [name, audit.subjects_of(move.after.values())])
        if not dry_run:
            require_confirmed(confirmation, moved.confirmation)
            retention.commit_move(tx, caller, "histories.set", move, retention=name)
    _sweep_after(service, caller, move, dry_run)
    return moved


def apply_policy(service: Service, caller: Caller, *, dry_run: bool, confirmation: str | None = None) -> Moved:
    """For every tenant, since the settings are the whole ledger's."""
    ledger = service.ledger
    ledger.authorize(caller, "policy.apply")
    files = custom_files(service)
    if problems := conformance.problems(files, ledger.config.start_engine):
        raise BadSetting(
            f"The policy was refused, and the old one stays in force: {'; '.join(problems)}", "sourcekeep policy check"
        )
    policy = Policy(ledger.config.start_engine(bundle.assemble(files)))
    with ledger.read() if dry_run else ledger.write() as tx:
        move = retention.plan_move(tx, segments.load(tx), policy)
        moved = _moved(service, tx, move, dry_run, [policy.hash])
        moved = replace(moved, policy_changed=files != retention.applied_files(tx))
        if not dry_run:
            require_confirmed(confirmation, moved.confirmation)
            retention.put_in_force(tx, files)
            retention.commit_move(tx, caller, "policy.apply", move, policy=policy.hash)
    _sweep_after(service, caller, move, dry_run)
    return moved


def _moved(service: Service, tx: Transaction, move: Move, dry_run: bool, asked: list[Any]) -> Moved:
    """The confirmation is of what was asked, the classes, whose data goes at once, and which ways deadlines move."""
    ways = [bool(move.shortened), bool(move.extended), bool(move.minimum_cut)]
    shown = canonical([asked, dict(service.ledger.config.classes), sorted(move.losing), ways])
    return Moved(
        dry_run,
        move.histories,
        move.events,
        move.items,
        move.shortened,
        move.extended,
        move.minimum_cut,
        recoverability.changes(service.runtime, tx, move.after),
        service.ledger.keys.hash("move", shown).hex(),
    )


def _sweep_after(service: Service, caller: Caller, move: Move, dry_run: bool) -> None:
    for tenant in () if dry_run else {caller.tenant, *(segment.tenant for segment in move.after.values())}:
        if move.events or move.items:
            principal = Principal(caller.principal.id, tenant, caller.principal.roles)
            expiry.sweep(service.ledger, Caller(principal, tenant, caller.purpose))
        else:
            purging.purge_copies(service.ledger, tenant)  # a sink may not be allowed the new class
