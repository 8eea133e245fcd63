"""Operations that move stored deadlines. Each shows first what that would destroy."""

from dataclasses import dataclass, replace
from typing import Any

from sourcekeep.api.operations import erasures
from sourcekeep.api.operations.calls import Call, Permitted, operation
from sourcekeep.api.operations.policies import custom_files
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import BadSetting
from sourcekeep.ledger.access import audit
from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.core.confirmations import require_confirmed
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.deletion import purging
from sourcekeep.ledger.deletion import retention as moves
from sourcekeep.ledger.deletion.retention import Move
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.selection import Selector
from sourcekeep.policy import bundle, conformance
from sourcekeep.policy.decisions import Policy
from sourcekeep.repair.verdict import recoverability
from sourcekeep.results import VerdictChange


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


@operation("histories.set", each_class=True)
def set_retention(
    call: Permitted,
    subject: str | None,
    history: str | None,
    retention: str,
    *,
    dry_run: bool,
    confirmation: str | None = None,
) -> Moved:
    """Move a subject's histories, or one history, to another retention class."""
    selector = Selector(subject, history)
    selector.require_some()
    ledger = call.ledger
    ledger.config.retention(retention)
    with ledger.read() if dry_run else ledger.write() as tx:
        move = moves.plan_move(tx, selector.find_some(tx, call.tenant), ledger.policy(tx), retention)
        moved = _moved(call.service, tx, move, dry_run, [retention, audit.subjects_of(move.after.values())])
        if dry_run:
            return moved
        require_confirmed(confirmation, moved.confirmation)
        moves.commit_move(tx, call.permit, "histories.set", move, retention=retention)
    _sweep_after(call, move)
    return moved


@operation("policy.apply")
def apply_policy(call: Permitted, *, dry_run: bool, confirmation: str | None = None) -> Moved:
    """Put the user's Rego in force, and move every tenant's stored deadlines to today's classes."""
    ledger = call.ledger
    files = custom_files(call.service)
    if problems := conformance.problems(files, ledger.config.start_engine):
        raise BadSetting(
            f"The policy was refused, and the old one stays in force: {'; '.join(problems)}", "sourcekeep policy check"
        )
    policy = Policy(ledger.config.start_engine(bundle.assemble(files)))
    with ledger.read() if dry_run else ledger.write() as tx:
        move = moves.plan_move(tx, segments.load(tx), policy)
        moved = _moved(call.service, tx, move, dry_run, [policy.hash])
        moved = replace(moved, policy_changed=files != moves.applied_files(tx))
        if dry_run:
            return moved
        require_confirmed(confirmation, moved.confirmation)
        moves.put_in_force(tx, files)
        moves.commit_move(tx, call.permit, "policy.apply", move, policy=policy.hash)
    _sweep_after(call, move)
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


def _sweep_after(call: Call, move: Move) -> None:
    """Destroy what the move has put past its deadline, in each tenant that it reached."""
    tenants = {call.tenant, *(segment.tenant for segment in move.after.values())}
    for tenant in tenants:
        if move.events or move.items:
            principal = replace(call.caller.principal, tenant=tenant, subject=None)
            erasures.sweep(Call(call.service, Caller(principal, tenant, call.caller.purpose)))
        else:
            purging.purge_copies(call.ledger, tenant)  # a sink may not be allowed the new class
