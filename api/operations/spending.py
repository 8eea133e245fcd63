"""The operation that says what models have cost, and how the month's budget stands."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from sourcekeep.api.operations.calls import Call, Permitted, operation
from sourcekeep.ledger.base.times import iso_second, moment
from sourcekeep.repair.models import spending
from sourcekeep.repair.models.spending import StoreTotal
from sourcekeep.repair.upkeep import health_records
from sourcekeep.results import BudgetStanding, Spend, Spending, StoreSpending


@operation("verdict.read")
def show_spending(call: Permitted, since: str | None = None, *, all_tenants: bool = False) -> Spending:
    """Return what the tenant's stores have spent since a time or a duration ago, or else in this month.

    With `all_tenants`, it covers each tenant whose verdicts policy lets the caller read.
    """
    start = moment(since, call.ledger.config.clock, -1)
    with call.ledger.unchecked() as tx:  # The metrics must go on when the ledger is damaged.
        month = spending.month_at(tx, tx.clock.own)
        if start is None:
            start = month.start
        totals = spending.by_store(tx, start)
        spenders = {total.tenant for total in spending.by_store(tx, month.start)}

    shown_tenants = {call.tenant}
    if all_tenants:
        shown_tenants = {total.tenant for total in totals}
    stores = []
    for tenant in sorted(shown_tenants):
        stores += _visible_stores(call.in_tenant(tenant), [total for total in totals if total.tenant == tenant])

    caps = call.runtime.caps
    standing = BudgetStanding(caps.tokens, caps.usd, month.has_run_out(caps), resets=iso_second(month.end))
    if all(call.in_tenant(tenant).may_use_store("verdict.read", None) for tenant in spenders):
        # To anyone else, the total would tell of another tenant.
        standing = replace(standing, tokens_spent=month.spent.tokens, usd_spent=month.spent.usd)
    total = _sum(stores)
    return Spending(iso_second(start), total.tokens, total.usd, stores, standing)


def _visible_stores(call: Call, totals: list[StoreTotal]) -> list[StoreSpending]:
    """Return one line for each name, in order. A store that was removed and added again has had several ids."""
    with call.ledger.unchecked() as tx:
        names = {store.id: store.name for store in health_records.list_stores(tx, call.tenant)}

    by_name = defaultdict(list)
    for total in totals:
        if call.may_use_store("verdict.read", names.get(total.store_id, total.public_name)):
            by_name[total.public_name].append(total)

    lines = []
    for name, parts in sorted(by_name.items()):
        spent = _sum(parts)
        removed = not any(part.store_id in names for part in parts)
        lines.append(StoreSpending(call.tenant, name, spent.tokens, spent.usd, removed))
    return lines


def _sum(parts: Iterable[StoreTotal | StoreSpending]) -> Spend:
    total = Spend()
    for part in parts:
        total = total.plus(Spend(part.tokens, part.usd))
    return total
