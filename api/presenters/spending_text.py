"""What the stores have spent, and how the month's budget stands."""

from sourcekeep.api.presenters.cost_text import price
from sourcekeep.api.presenters.layout import count, table
from sourcekeep.results import BudgetStanding, Spending


def spending(report: Spending) -> str:
    """Return the total, a row for each store, and the state of the budget."""
    rows = []
    for line in report.stores:
        name = f"{line.store} (removed)" if line.removed else line.store
        cost = "unknown" if line.usd is None else price(line.usd)
        rows.append([line.tenant, name, f"{line.tokens:,}", cost])

    total = f"Spent {count(report.tokens, 'token')} and {price(report.usd)} since {report.since}."
    stores = table(["TENANT", "STORE", "TOKENS", "COST"], rows, empty="")
    return "\n".join(filter(None, [total, stores, *_budget(report.budget)]))


def _budget(budget: BudgetStanding) -> list[str]:
    shares = []
    if budget.tokens_per_month is not None:
        shares.append(f"{budget.tokens_spent or 0:,} of {count(budget.tokens_per_month, 'token')}")
    if budget.usd_per_month is not None:
        shares.append(f"{price(budget.usd_spent)} of {price(budget.usd_per_month)}")
    if not shares:
        return ["There is no budget. To set one, add [budget] to sourcekeep.toml."]

    lines = []
    if budget.tokens_spent is not None:
        lines.append(f"This month, all tenants together have used {' and '.join(shares)}.")
    if budget.exhausted:
        lines.append(f"The budget has run out. Raise it in sourcekeep.toml, or wait until {budget.resets}.")
    return lines
