"""The ledger's record of what model calls have cost: a total for each month, and each store's part of it by the hour.

The rows are guarded, so the journal brings them through a restore, and an edit of them is noticed. They outlive their
stores. allowances.py says when they are written.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import func, select
from sqlmodel import col

from sourcekeep.amounts import dollars
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import HourSpending, MonthSpending, StoreRow
from sourcekeep.results import Spend, round_usd

HOUR = 3600


@dataclass(frozen=True)
class Caps:
    """The most that all stores together may spend in a calendar month, in UTC. None is no cap."""

    tokens: int | None = None
    usd: float | None = None

    def passed_by(self, spent: Spend, more: Spend) -> str | None:
        """Name a cap that spending `more` would pass. What is free passes no cap on cost."""
        total = spent.plus(more)
        if self.tokens is not None and more.tokens and total.tokens > self.tokens:
            return f"{self.tokens:,} tokens"
        if self.usd is not None and more.usd and (total.usd or 0) > self.usd:
            return dollars(self.usd)
        return None


@dataclass(frozen=True)
class Month:
    """How one calendar month stands, over all tenants."""

    start: float
    end: float
    spent: Spend  # with all that runs have claimed and not handed back
    refused: Spend  # the last call that was refused, or nothing

    def has_run_out(self, caps: Caps) -> bool:
        """Return whether there is still no room for the call that was last refused, or none for any call."""
        least_call = Spend(tokens=min(1, self.spent.tokens), usd=min(1e-9, self.spent.usd or 0))
        return any(caps.passed_by(self.spent, call) for call in (self.refused, least_call))


class StoreTotal(NamedTuple):
    """What one store has spent over some time. It may have been removed since."""

    tenant: str
    store_id: str
    public_name: str
    tokens: int
    usd: float | None  # None if some of it went to a remote model with no declared price


def month_at(tx: Transaction, time: float) -> Month:
    """Return the month in which a time falls."""
    row = _month_row(tx, time)
    start = _first_of_month(datetime.fromtimestamp(time, UTC))
    end = _first_of_month(start + timedelta(days=31))
    return Month(
        start=start.timestamp(),
        end=end.timestamp(),
        spent=Spend(row.tokens, row.usd),
        refused=Spend(row.refused_tokens, row.refused_usd),
    )


def add(tx: Transaction, store: StoreRow, hour: int, change: Spend, *, priced: bool) -> None:
    """Charge a store for an hour, and that hour's month. A negative change hands back what was charged before."""
    key = f"{hour}/{store.id}"
    of_store = HourSpending(id=key, hour=hour, tenant=store.tenant, store=store.id, name=store.public_name)
    of_store = guarded.first(tx, HourSpending, HourSpending.id == key) or of_store
    of_store.last_charged = tx.now
    of_store.priced &= priced

    for row in (of_store, _month_row(tx, hour)):
        # A restore without the journal may have taken the charge that is now handed back.
        row.tokens = max(0, row.tokens + change.tokens)
        row.usd = max(0.0, round_usd(row.usd + (change.usd or 0)))
        guarded.save(tx, row)


def note_refusal(tx: Transaction, call: Spend) -> None:
    """Record that this month had no room for a call, so that `doctor` and the alerts can say so."""
    row = _month_row(tx, tx.now)
    row.refused_tokens = call.tokens
    row.refused_usd = call.usd or 0.0
    guarded.save(tx, row)


def by_store(tx: Transaction, since: float) -> list[StoreTotal]:
    """Return what each store of any tenant has spent. An hour in which it spent after `since` counts whole."""
    names = (col(HourSpending.tenant), col(HourSpending.store), col(HourSpending.name))
    unpriced_hours = func.count().filter(~col(HourSpending.priced))
    query = (
        select(*names, func.sum(HourSpending.tokens), func.sum(HourSpending.usd), unpriced_hours)
        .where(col(HourSpending.hour) > int(since) - HOUR, col(HourSpending.last_charged) >= since)
        .where(col(HourSpending.tokens) > 0)
        .group_by(*names)
    )
    totals = []
    for tenant, store_id, name, tokens, usd, unpriced in tx.db.execute(query):
        cost = None if unpriced else round_usd(usd)
        totals.append(StoreTotal(tenant, store_id, name, int(tokens), cost))
    return totals


def _month_row(tx: Transaction, time: float) -> MonthSpending:
    month = f"{datetime.fromtimestamp(time, UTC):%Y-%m}"
    return guarded.first(tx, MonthSpending, MonthSpending.month == month) or MonthSpending(month=month)


def _first_of_month(day: datetime) -> datetime:
    return datetime(day.year, day.month, 1, tzinfo=UTC)
