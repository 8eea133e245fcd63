"""Erasures, sweeps and moved deadlines, with the holds, requests and receipts around them."""

from operator import itemgetter
from typing import TYPE_CHECKING

from sourcekeep.api.presenters import subject_text, verdict_text
from sourcekeep.api.presenters.layout import block, count, table
from sourcekeep.results import HOW_TO_PURGE, Erasure, ErasureRequest, Hold, Receipt, Released, Swept

if TYPE_CHECKING:
    from sourcekeep.api.operations.deadlines import Moved


def erasure(report: Erasure) -> str:
    """Say what an erasure destroyed or would destroy, what it leaves, and which verdicts it changes."""
    verb = "This would erase" if report.dry_run else "Erased"
    headline = f"{verb} {_events_and_items(report.events, report.items)}"
    if report.receipt:
        headline += f" (receipt {report.receipt['id']})"

    lines = []
    if report.waiting:
        lines.append(_deferred_part(report))
    elif not report.events and not report.items:
        lines.append("Nothing is held under that name; check its spelling.")
    lines += subject_text.reach_of_erasure(report)
    if report.similar_subjects:
        lines.append(f"Not erased, under a similar name: {', '.join(report.similar_subjects)}.")
    if report.dry_run:
        for left in report.adopted:
            items = count(left.items, "item")
            lines.append(f"The adopted store '{left.store}' would still hold {items} drawn from it. {HOW_TO_PURGE}")

    lines += verdict_text.changes(report.stores)
    lines += _shortfalls(report.incomplete)
    return block(f"{headline}.", *lines)


def sweep(report: Swept) -> str:
    """Say what a sweep destroyed or would destroy, and what holds kept from it."""
    verb = "This would destroy" if report.dry_run else "Destroyed"
    receipts = [*report.erasures, report.receipt]

    lines = [f"Receipt: {receipt['id']}" for receipt in receipts if receipt]
    if report.holds:
        lines.append(f"Kept past their deadlines by the hold {', '.join(report.holds)}.")
    lines += _shortfalls(report.incomplete)
    return block(f"{verb} {_events_and_items(report.events, report.items)}.", *lines)


def moved_deadlines(report: "Moved") -> str:
    """Say how a new class or a new policy moves deadlines, and what that destroys at once."""
    verb = "would change" if report.dry_run else "changed"
    headline = f"This {verb} the terms of {count(report.histories, 'history')}."

    lines = []
    if report.policy_changed:
        verb = "would be" if report.dry_run else "was"
        lines.append(f"The Rego in force {verb} replaced.")
    if report.events or report.items:
        lines.append(f"DESTROYED at once: {_events_and_items(report.events, report.items)}.")
    if report.shortened:
        lines.append(f"Kept for less time: {count(report.shortened, 'event')}.")
    if report.extended:
        lines.append(f"Kept for longer: {count(report.extended, 'event')}.")
    if report.minimum_cut:
        lines.append(f"Minimum retention cut short: {count(report.minimum_cut, 'event')}.")
    lines += verdict_text.changes(report.stores)
    return block(headline, *lines)


def released_hold(report: Released) -> str:
    """Say that a hold was released, and which deferred erasures that finished."""
    lines = []
    for receipt in report.erasures:
        lines.append(f"Finished a deferred erasure of {count(receipt['events'], 'event')} (receipt {receipt['id']}).")
    lines += _shortfalls(report.incomplete)
    return block(f"Released {report.id}.", *lines)


def hold_table(holds: list[Hold]) -> str:
    """Tabulate the holds in force."""
    rows = [(hold.id, hold.subject, hold.history, hold.created, hold.reason) for hold in holds]
    return table(["HOLD", "SUBJECT", "HISTORY", "SINCE", "REASON"], rows, "No hold is in force.")


def request_table(requests: list[ErasureRequest]) -> str:
    """Tabulate erasure requests, with the receipts of those that were carried out."""
    header = ["REQUEST", "SUBJECT", "HISTORY", "EVENTS", "FILED", "AGE", "DUE", "STATE", "RECEIPT"]
    return table(header, map(_request_row, requests), "No erasure request is open.")


def receipt_table(receipts: list[Receipt]) -> str:
    """Tabulate the receipts of erasures and sweeps."""
    header = ["RECEIPT", "TIME", "KIND", "STATUS", "ASKED BY", "EVENTS", "ITEMS"]
    row_of = itemgetter("id", "time", "kind", "status", "principal", "events", "items")
    return table(header, map(row_of, receipts), "Nothing has been deleted.")


def _deferred_part(report: Erasure) -> str:
    restricted = "Items without a source"
    if report.deferred:
        restricted = count(report.deferred, "event")

    condition = "the minimum retention has passed"
    if report.holds:
        condition = f"the hold {', '.join(report.holds)} is released"

    verb = "is" if report.deferred == 1 else "are"
    if report.dry_run:
        verb = "would be"
    return f"{restricted} {verb} restricted, and erased once {condition}."


def _request_row(request: ErasureRequest) -> list[object]:
    history = request.history
    if request.scope == "subject":
        history = "(all)"
    subject = request.subject or "(no name on record)"
    age = count(request.age_days, "day")
    due_day, _, _ = request.due.partition("T")
    state = "OVERDUE" if request.overdue else request.state
    return [request.id, subject, history, request.events, request.created, age, due_day, state, request.receipt]


def _events_and_items(events: int, items: int) -> str:
    return f"{count(events, 'event')} and {count(items, 'item')}"


def _shortfalls(causes: list[str]) -> list[str]:
    return [f"INCOMPLETE: {cause}" for cause in causes]
