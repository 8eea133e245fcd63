"""Make the ledger's policy and stores as the settings declare them, in every tenant. `apply` lists the steps."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from sourcekeep.api.operations.calls import Call, Permitted, operation
from sourcekeep.api.operations.deadlines import Moved, PolicyProposal
from sourcekeep.api.operations.probes import authorize_guesses
from sourcekeep.api.operations.stores import authorize_schema
from sourcekeep.api.settings import declared_stores
from sourcekeep.errors import IntegrityFailure
from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.core import tenants
from sourcekeep.ledger.core.callers import Caller, Permit
from sourcekeep.ledger.core.confirmations import require_confirmed
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.deletion import receipts
from sourcekeep.ledger.deletion.retention import Move
from sourcekeep.plugins import OutsideItem
from sourcekeep.repair.adoption import adoptions
from sourcekeep.repair.connectors import detection
from sourcekeep.repair.connectors.locations import Location
from sourcekeep.repair.operations import declarations, registry
from sourcekeep.repair.operations.declarations import Declaration, OptionChange, StoreAction, StorePlan
from sourcekeep.repair.quality import stored_probes
from sourcekeep.repair.stores import stores
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.verdict import previews
from sourcekeep.results import Skipped, VerdictChange


@dataclass(frozen=True)
class Change:
    """One thing that `apply` does. A change of policy is for all tenants, and so has neither tenant nor store."""

    tenant: str | None
    store: str | None
    action: StoreAction | Literal["policy"]
    options: list[OptionChange] = field(default_factory=list)
    probes_added: int = 0
    probes_removed: int = 0
    items_destroyed: int = 0


@dataclass(frozen=True)
class StoreName:
    """A store of any tenant."""

    tenant: str
    store: str


@dataclass(frozen=True)
class SkippedProbes:
    """A store's declared probes that have no evidence to be kept with."""

    tenant: str
    store: str
    probes: list[Skipped]


@dataclass(frozen=True)
class Applied:
    """What `apply` did or, in a dry run, would do."""

    dry_run: bool
    changes: list[Change]  # empty if all is as it is declared
    policy: Moved | None  # what the change of policy does, if there is one
    verdicts: list[VerdictChange]  # by all the changes together
    new_tenants: list[str]  # which these changes begin
    closed_tenants: list[str]  # whose declarations are passed over
    undeclared: list[StoreName]  # which are left as they are
    skipped_probes: list[SkippedProbes]
    confirmation: str  # an `apply` that is given this does what this one shows, or refuses


@dataclass(frozen=True)
class _Plan:
    """All that one transaction found to be other than it is declared."""

    stores: list[StorePlan]  # one for each declaration, even if it is met
    move: Move
    policy: Moved | None  # None if the policy in force is the declared one

    @property
    def changing(self) -> list[StorePlan]:
        return [planned for planned in self.stores if planned.action]


class _Reading(NamedTuple):
    """A place that is to be adopted, and what it holds."""

    place: Location
    items: list[OutsideItem]


@operation("policy.apply")
def apply(call: Permitted, *, dry_run: bool, confirmation: str | None = None) -> Applied:
    """Bring the policy and every declared store into line with the settings, and report what that takes.

    1. Read the declarations, and ask the policy in force about each.
    2. Plan, and read the places that are to be adopted. Stop there in a dry run, or if there is nothing to do.
    3. Keeping other writers out, plan again and check that this is what was confirmed. Change the policy and the
       stores in one transaction, and then their probes.
    4. Destroy what new deadlines have put in the past, and take a reading of each adopted store that changed.

    If the process dies after that transaction, a sweep and the next `apply` do the rest.
    """
    ledger = call.ledger

    # 1. Read and ask.
    with ledger.read() as tx:
        closed = sorted(name for name in declared_stores.tenants(call.service) if tenants.is_closed(tx, name))
    declared = declared_stores.read(call.service, leave_out=closed)
    permits = {StoreName(each.tenant, each.name): _authorize(call, each) for each in declared}
    proposal = PolicyProposal(call)

    # 2. Plan. Writers go on meanwhile, since verdicts and outside places can be slow.
    with ledger.read() as tx:
        plan = _plan(call, tx, declared, proposal)
        report = _report(call, tx, plan, closed, _verdict_changes(call, tx, plan, proposal))
    readings = {planned.declaration.table: _read_place(planned.declaration) for planned in _adoptions(plan)}
    if dry_run:
        return report

    require_confirmed(confirmation, report.confirmation)
    if not report.changes:
        return replace(report, dry_run=False)

    # 3. Commit.
    with ledger.exclusive():
        with ledger.write() as tx:
            plan = _plan(call, tx, declared, proposal if plan.policy else None)
            require_confirmed(report.confirmation, _confirmation(call, plan))

            if plan.policy:
                proposal.commit(tx, plan.move)
            for planned in plan.changing:
                _commit_store(call, tx, permits[_name(planned)], planned, readings)

        for planned in plan.changing:
            _save_probes(call, permits[_name(planned)], planned)

    # 4. Follow up.
    if plan.policy:
        proposal.sweep_after(plan.move)
    for planned in plan.changing:
        _follow_up(call, permits[_name(planned)], planned)
    return replace(report, dry_run=False, policy=plan.policy and replace(plan.policy, dry_run=False))


def _name(planned: StorePlan) -> StoreName:
    return StoreName(planned.declaration.tenant, planned.declaration.name)


def _authorize(call: Call, declaration: Declaration) -> Permit:
    """Ask what the commands that do the same by hand would ask. Whoever may apply policy acts in every tenant."""
    principal = replace(call.caller.principal, tenant=declaration.tenant)
    in_tenant = Call(call.service, Caller(principal, declaration.tenant, call.caller.purpose))

    authorize_schema(in_tenant, declaration.name, declaration.options)
    authorize_guesses(in_tenant, declaration.name, declaration.probes or [])
    return in_tenant.authorize("stores.manage", store=declaration.name)


# Planning


def _plan(call: Call, tx: Transaction, declared: list[Declaration], proposal: PolicyProposal | None) -> _Plan:
    """Compare the stores with their declarations, and the policy with the proposal if there is one."""
    runtime = call.runtime
    store_plans = []
    for declaration in declared:
        with declared_stores.naming_table(declaration.table, declaration.tenant):
            store_plans.append(declarations.plan(runtime, tx, declaration))

    if proposal:
        move = proposal.plan(tx)
        moved = proposal.describe(tx, move, dry_run=True)
        if moved.histories or moved.policy_changed:
            return _Plan(store_plans, move, moved)
    return _Plan(store_plans, Move(), policy=None)


def _adoptions(plan: _Plan) -> list[StorePlan]:
    return [planned for planned in plan.stores if planned.action == "adopt"]


def _read_place(declaration: Declaration) -> _Reading:
    assert declaration.place
    with declared_stores.naming_table(declaration.table, declaration.tenant):
        place = detection.with_collection(declaration.place)
        return _Reading(place, adoptions.read(place))


def _verdict_changes(call: Call, tx: Transaction, plan: _Plan, proposal: PolicyProposal) -> list[VerdictChange]:
    """Return how the plan would change the verdicts of the stores that stay. A new policy may change any store's."""
    changing = {planned.before.row.id: planned.after for planned in plan.changing if planned.before}
    new_policy = proposal.policy if plan.policy else None

    changes = []
    for store in _all_stores(call, tx):
        if store.row.id not in changing and not new_policy:
            continue

        becomes = changing.get(store.row.id, store)
        with suppress(IntegrityFailure):  # A store whose runs are damaged has no verdict to change.
            if becomes and (change := previews.verdict_change_if(tx, store, becomes, plan.move.after, new_policy)):
                changes.append(change)
    return changes


def _all_stores(call: Call, tx: Transaction) -> list[Store]:
    runtime = call.runtime
    return [store for tenant in tenants.list_names(tx) for store in stores.list_stores(runtime, tx, tenant)]


# Reporting


def _report(call: Call, tx: Transaction, plan: _Plan, closed: list[str], verdicts: list[VerdictChange]) -> Applied:
    changes = [_describe(planned) for planned in plan.changing]
    if plan.policy:
        changes.insert(0, Change(tenant=None, store=None, action="policy", items_destroyed=plan.policy.items))

    declared = set(map(_name, plan.stores))
    existing = [StoreName(store.row.tenant, store.name) for store in _all_stores(call, tx)]
    undeclared = [name for name in existing if name not in declared and name.tenant not in closed]
    reached_tenants = {planned.declaration.tenant for planned in plan.changing}

    return Applied(
        dry_run=True,
        changes=changes,
        policy=plan.policy,
        verdicts=verdicts,
        new_tenants=sorted(name for name in reached_tenants if not tenants.exists(tx, name)),
        closed_tenants=closed,
        undeclared=undeclared,
        skipped_probes=[_skipped_probes(planned) for planned in plan.stores if planned.probes.skipped],
        confirmation=_confirmation(call, plan),
    )


def _describe(planned: StorePlan) -> Change:
    assert planned.action
    return Change(
        tenant=planned.declaration.tenant,
        store=planned.declaration.name,
        action=planned.action,
        options=planned.options,
        probes_added=planned.probes.added,
        probes_removed=planned.probes.removed,
        items_destroyed=planned.items_destroyed,
    )


def _skipped_probes(planned: StorePlan) -> SkippedProbes:
    return SkippedProbes(planned.declaration.tenant, planned.declaration.name, list(planned.probes.skipped))


def _confirmation(call: Call, plan: _Plan) -> str:
    """Return a digest of each change, with the very store and probes that it concerns, and of the change of policy.

    A store that is being refreshed gains items all the time, so their number is no part of it.
    """
    shown: list[object] = [plan.policy and plan.policy.confirmation]
    for planned in plan.changing:
        declaration = planned.declaration
        change = replace(_describe(planned), items_destroyed=0)
        store_id = planned.before and planned.before.row.id
        place = declaration.place and declaration.place.place
        shown.append([change, store_id, declaration.kind, place, planned.probes.wanted])
    return call.ledger.keys.digest("apply", canonical(shown)).hex()


# Carrying out


def _commit_store(
    call: Call, tx: Transaction, permit: Permit, planned: StorePlan, readings: dict[str, _Reading]
) -> None:
    declaration = planned.declaration
    if planned.action == "add":
        declarations.add(call.runtime, tx, permit, declaration)
    elif planned.action == "adopt":
        declarations.adopt(call.runtime, tx, permit, declaration, *readings[declaration.table])
    elif planned.action == "remove":
        declarations.remove(tx, permit, planned)
    elif planned.options:
        declarations.change_options(tx, permit, planned)


def _save_probes(call: Call, permit: Permit, planned: StorePlan) -> None:
    probes = planned.probes
    if probes.changes_anything:
        stored_probes.add(call.runtime, permit, planned.declaration.name, probes.wanted, replace=bool(probes.removed))


def _follow_up(call: Call, permit: Permit, planned: StorePlan) -> None:
    if planned.action == "remove":
        receipts.sign_answered(call.ledger, permit.tenant)
    elif planned.declaration.place:
        registry.read(call.runtime, permit, planned.declaration.name)
