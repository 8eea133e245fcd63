"""Whether the month's budget has run out. It is the whole ledger's, so every tenant is told the same."""

from sourcekeep.api.health.backup_health import Remark
from sourcekeep.api.settings.wiring import Service
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.repair.models import spending
from sourcekeep.repair.models.allowances import RAISE_THE_BUDGET


def exhausted_until(service: Service) -> str | None:
    """Return when the month ends if its budget has run out, and otherwise None. This needs no keys."""
    with service.ledger.unchecked() as tx:
        month = spending.month_at(tx, tx.clock.own)
    if month.has_run_out(service.settings.budget.caps()):
        return iso_second(month.end)
    return None


def describe(service: Service) -> list[Remark]:
    """Return a warning for `doctor` if the budget has run out."""
    until = exhausted_until(service)
    if until is None:
        return []
    message = f"The month's budget has run out, so repairs and drills that call a model stop, until {until}."
    return [Remark(message, RAISE_THE_BUDGET, "warning")]
