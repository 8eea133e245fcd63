"""Histories and their events: what was recorded, what was skipped, and what is held."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sourcekeep.api.presenters.layout import Verbatim, count, nonzero_counts, one_line, one_per_line, table
from sourcekeep.ledger.base.listing import first_few
from sourcekeep.results import Appended, Event, History, Ingested, PreviewedEvent, Skipped

if TYPE_CHECKING:
    from sourcekeep.ledger.reading.history_listing import HistoryPage

_MAX_SKIP_REASONS = 20
_PREVIEWED_CHARACTERS = 200


def ingest(report: Appended) -> str:
    """Say in one line how many events were recorded, and how many were not."""
    recorded = f"Recorded {count(report.events, 'event')} from {count(report.histories, 'history')}"
    unrecorded = nonzero_counts(
        {
            "already recorded": report.duplicates,
            "not kept, by policy": report.not_kept,
            "unreadable": report.unreadable,
        }
    )
    if report.masked:
        recorded += f", with {count(report.masked, 'credential')} masked"
    return "; ".join([recorded, *unrecorded]) + "."


def reading(report: Ingested) -> list[str]:
    """Return a line with the formats that were read and the counts by role, or none if nothing was read."""
    if not report.formats:
        return []
    return [f"Format: {', '.join(report.formats)}. Read by role: {', '.join(nonzero_counts({**report.roles}))}."]


def preview(first_events: Sequence[PreviewedEvent]) -> list[str]:
    """Return a heading and a line for each of the first events of a dry run, or no lines if it has none."""
    if not first_events:
        return []
    return ["The first events would be:", *map(_previewed_event, first_events)]


def skips(skipped: Sequence[Skipped]) -> list[str]:
    """Return a line for each reason that records were skipped for, with the first few places."""
    by_reason = defaultdict(list)
    for skip in skipped:
        by_reason[skip.reason, skip.by_policy].append(skip)
    lines = [one_line(_skipped_alike(group)) for group in by_reason.values()]

    unshown = len(lines) - _MAX_SKIP_REASONS
    if unshown > 0:
        lines[_MAX_SKIP_REASONS:] = [f"There are {unshown:,} other reasons; --json lists them."]
    return lines


def history_table(page: "HistoryPage") -> str:
    """Tabulate histories, with their classes, counts, deadlines and holds."""
    header = ["SUBJECT", "HISTORY", "CLASS", "EVENTS", "GONE", "FIRST EXPIRY", "SOURCE UNTIL", "MEMORY UNTIL", "HOLDS"]
    rows = map(_history_row, page.histories)
    text = table(header, rows, "No history is held. Record one with: sourcekeep ingest FILE")
    if page.never_retained:
        text += f"\n{count(page.never_retained, 'event')} never retained."
    return text


def events(page: Sequence[Event]) -> str:
    """List events, each as `2026-03-04T10:00:00Z ada/ticket-41/3 user: Hello.` with any further lines indented."""
    return Verbatim(one_per_line(line for event in page for line in _event(event)))


def _previewed_event(event: PreviewedEvent) -> str:
    time = f"{event.time[:19]}Z" if event.time else "(undated)"
    speaker = f"{event.role} ({event.name})" if event.name else event.role
    text = " ".join(event.text.split())
    if len(text) > _PREVIEWED_CHARACTERS:
        text = text[:_PREVIEWED_CHARACTERS] + "..."
    return f"  {time} {event.subject}/{event.history} {speaker}: {text}"


def _skipped_alike(group: list[Skipped]) -> str:
    first = group[0]
    places = first_few([skip.where for skip in group])
    if first.by_policy:
        total = sum(skip.events for skip in group)
        return f"WARNING: {count(total, 'event')} NOT STORED, from {places}: {first.reason}."
    return f"Skipped {places}: {first.reason}."


def _history_row(history: History) -> list[object]:
    return [
        history.subject,
        history.history,
        history.retention,
        history.events,
        sum(history.gone.values()),
        history.source_deadline or "never",
        history.last_source_deadline or "forever",
        history.last_memory_deadline or "forever",
        " ".join(history.holds),
    ]


def _event(event: Event) -> list[str]:
    speaker = event.role
    if event.corrected:
        speaker += " (corrected)"
    if event.branch:
        speaker += f" (branch {event.branch})"
    second = event.time[:19]
    first, *further = event.text.expandtabs(4).splitlines() or [""]
    heading = f"{second}Z {event.subject}/{event.history}/{event.id} {speaker}: {first}"
    return [heading, *(f"    {line}" for line in further)]
