"""Operations that move stored deadlines. Each shows first what that would destroy."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from sourcekeep.api.operations import erasures
from sourcekeep.api.operations.calls import Call, Permitted, operation
from sourcekeep.api.operations.policies import custom_files
from sourcekeep.errors import BadSetting
from sourcekeep.ledger.access import audit
from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.core.confirmations import require_confirmed
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.deletion import applied_policy, purging, receipts
from sourcekeep.ledger.deletion import retention as moves
from sourcekeep.ledger.deletion.retention import Move
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.selection import Selector
from sourcekeep.policy import bundle, conformance
from sourcekeep.policy.decisions import Policy
from sourcekeep.repair.verdict import previews
from sourcekeep.results import VerdictChange


@dataclass(frozen=True)
class Moved:
    dry_run: bool
    histories: int
    events: int  # destroyed at once
    items: int  # destroyed at once
    shortened: int  # events whose source or memory goes sooner
    extended: int  # events whose source or memory goes later
    minimum_cut: int  # events that can be erased sooner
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
    selector.require_not_empty()
    ledger = call.ledger
    ledger.config.retention(retention)  # raises if the settings have no such class

    with _transaction(ledger, dry_run) as tx:
        selected = selector.find_or_raise(tx, call.tenant)
        move = moves.plan_move(tx, selected, ledger.policy(tx), retention)
        asked = [retention, audit.subjects_of(move.after.values())]
        verdicts = previews.verdict_changes(call.runtime, tx, move.after)
        report = replace(_report(call, move, asked, dry_run=dry_run), stores=verdicts)
        if dry_run:
            return report
        require_confirmed(confirmation, report.confirmation)
        moves.commit_move(tx, call.permit, "histories.set", move, retention=retention)

    _sweep_after(call, move)
    return report


@operation("policy.apply")
def apply_policy(call: Permitted, *, dry_run: bool, confirmation: str | None = None) -> Moved:
    """Put the user's Rego in force, and move every tenant's stored deadlines to today's classes."""
    proposal = PolicyProposal(call)
    with _transaction(call.ledger, dry_run) as tx:
        move = proposal.plan(tx)
        verdicts = previews.verdict_changes(call.runtime, tx, move.after)
        report = replace(proposal.describe(tx, move, dry_run=dry_run), stores=verdicts)
        if dry_run:
            return report

        require_confirmed(confirmation, report.confirmation)
        proposal.commit(tx, move)

    proposal.sweep_after(move)
    return report


class PolicyProposal:
    """The user's Rego and today's classes, on their way to being in force. Raises if the Rego is not sound."""

    def __init__(self, call: Permitted):
        self._call = call
        self._files = custom_files(call.service)

        start_engine = call.ledger.config.start_engine
        problems = conformance.problems(self._files, start_engine)
        if problems:
            message = f"The policy was refused, and the old one stays in force: {'; '.join(problems)}"
            raise BadSetting(message, "sourcekeep policy check")
        self.policy = Policy(start_engine(bundle.assemble(self._files)))

    def plan(self, tx: Transaction) -> Move:
        """Work out how every tenant's deadlines would move."""
        return moves.plan_move(tx, segments.load(tx), self.policy)

    def describe(self, tx: Transaction, move: Move, *, dry_run: bool) -> Moved:
        """Describe the move before it is committed, without its effect on verdicts."""
        report = _report(self._call, move, [self.policy.hash], dry_run=dry_run)
        return replace(report, policy_changed=self._files != applied_policy.applied_files(tx))

    def commit(self, tx: Transaction, move: Move) -> None:
        """Put the Rego in force, and save the new deadlines."""
        applied_policy.put_in_force(tx, self._files)
        moves.commit_move(tx, self._call.permit, "policy.apply", move, policy=self.policy.hash)

    def sweep_after(self, move: Move) -> None:
        """Destroy what the committed move has put past its deadline."""
        _sweep_after(self._call, move)


def _transaction(ledger: Ledger, dry_run: bool) -> AbstractContextManager[Transaction]:
    if dry_run:
        return ledger.read()
    return ledger.write()


def _report(call: Call, move: Move, asked: Sequence[object], *, dry_run: bool) -> Moved:
    """Describe a move, without its effect on verdicts.

    Its confirmation covers what was asked, the classes, whose data goes at once, and which ways deadlines move.
    """
    classes = dict(call.ledger.config.classes)
    directions = [bool(move.shortened), bool(move.extended), bool(move.minimum_cut)]
    shown = canonical([asked, classes, sorted(move.losing_subjects), directions])
    return Moved(
        dry_run=dry_run,
        histories=move.histories,
        events=move.events,
        items=move.items,
        shortened=move.shortened,
        extended=move.extended,
        minimum_cut=move.minimum_cut,
        stores=[],
        confirmation=call.ledger.keys.digest("move", shown).hex(),
    )


def _sweep_after(call: Call, move: Move) -> None:
    """Destroy what the move has put past its deadline, in each tenant that it reached."""
    for tenant in {call.tenant} | move.tenants():
        if move.events or move.items:
            principal = replace(call.caller.principal, tenant=tenant, subject=None)
            sweeper = Caller(principal, tenant, call.caller.purpose)
            erasures.sweep(Call(call.service, sweeper))
        else:
            # Nothing has expired, but a sink may not be allowed the new class.
            purging.purge_copies(call.ledger, tenant)
            receipts.sign_answered(call.ledger, tenant)
