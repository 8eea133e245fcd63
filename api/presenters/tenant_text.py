"""The list of tenants, and the closing of one."""

from sourcekeep.api.presenters.layout import block, count, table
from sourcekeep.results import HOW_TO_PURGE, Closure, Tenant


def tenant_table(tenants: list[Tenant]) -> str:
    """Tabulate the tenants, with the receipts of those that were closed."""
    header = ["TENANT", "STORES", "TOKENS", "HOLDS", "CLOSED", "RECEIPT"]
    rows = [(each.name, each.stores, each.tokens, each.holds, each.closed, each.receipt) for each in tenants]
    return table(header, rows, "No tenant has a history, a store or a token yet.")


def closure(report: Closure) -> str:
    """Say what closing a tenant destroyed or would destroy, and what has to wait."""
    if report.receipt is None and not report.was_closed:
        return _preview(report)

    headline = f"Closed the tenant {report.tenant}"
    if report.was_closed:
        headline = f"The tenant {report.tenant} was closed already"
    if report.receipt:
        headline += f" (receipt {report.receipt['id']})"

    lines = [f"Erased {count(report.events, 'event')} and {count(report.items, 'item')}."]
    if report.tokens:
        lines.append(f"Revoked {count(report.tokens, 'token')}.")
    removed = [name for name in report.stores if name not in report.stores_left]
    if removed:
        lines.append(f"Removed the stores: {', '.join(removed)}.")
    if report.stores_left:
        lines.append(f"Kept until the erasure is complete, and then removed: {', '.join(report.stores_left)}.")
    lines += _what_stays(report)
    lines += [f"INCOMPLETE: {cause}" for cause in report.incomplete]
    return block(f"{headline}.", *lines)


def _preview(report: Closure) -> str:
    lines = [f"Erase {count(report.events, 'event')} and {count(report.items, 'item')}."]
    if report.stores:
        lines.append(f"Remove the stores: {', '.join(report.stores)}.")
    if report.sinks:
        lines.append(f"Purge the sinks, also of what agents wrote there about its subjects: {', '.join(report.sinks)}.")
    lines.append(f"Revoke {count(report.tokens, 'token')}, and refuse new events, stores and tokens.")
    lines += _what_stays(report)
    for left in report.adopted:
        lines.append(f"The adopted store '{left.store}' would still hold {count(left.items, 'item')}. {HOW_TO_PURGE}")
    return block(f"This would close the tenant {report.tenant}, which cannot be undone:", *lines)


def _what_stays(report: Closure) -> list[str]:
    lines = []
    if report.deferred:
        events = count(report.deferred, "event")
        lines.append(f"Restricted now, and erased once no hold or minimum retention keeps them: {events}.")
    for left in report.unattributed:
        items = count(left.items, "item")
        lines.append(f"The adopted store '{left.store}' has {items} naming no subject, which only you can delete.")
    lines += [f"To release a hold: sourcekeep hold release {hold} --tenant {report.tenant}" for hold in report.holds]
    return lines
