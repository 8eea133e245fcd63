"""Sinks: the places outside the ledger that stores are published to."""

from typing import TYPE_CHECKING

from sourcekeep.api.presenters.layout import block, count, table

if TYPE_CHECKING:
    from sourcekeep.repair.sinks.publishing import Published
    from sourcekeep.repair.sinks.restoring import Restored
    from sourcekeep.repair.sinks.sink_list import SinkRemoved, SinkView


def published(report: "Published") -> str:
    """Say what a sink now holds, and what its readers must know."""
    items = count(report.items, "item")
    headline = f"{report.store}: generation {report.generation} is in '{report.sink}', as {items}"

    lines = []
    if report.corrections:
        lines.append(f"Recorded {count(report.corrections, 'correction')} from what was changed in it.")
    if report.others:
        lines.append(f"It also holds {count(report.others, 'item')} that something else wrote.")
    if report.embedder:
        lines.append(f"Its readers must embed their queries with {report.embedder} (the space {report.space}).")
    if report.stale:
        lines.append(f"{count(report.stale, 'event')} not yet reflected.")
        lines.append(f"Next: sourcekeep repair {report.store}")
    return block(headline, *lines)


def restored(report: "Restored") -> str:
    """Say how much of a copy was put back, and what its readers must know."""
    items = count(report.items, "item")
    headline = f"{report.store}: {items} of the copy of {report.taken_at} are in '{report.sink}'"

    lines = []
    if report.damaged:
        lines.append(f"NOT RESTORED, as damaged: {count(report.damaged, 'item')}. Next: sourcekeep verify")
    if report.withheld:
        lines.append(f"Withheld, as erased, expired, deleted or changed: {count(report.withheld, 'item')}.")
    if report.embedder:
        lines.append(f"Its readers must embed their queries with {report.embedder} (the space {report.space}).")
    return block(headline, *lines)


def sink_table(sinks: "list[SinkView]") -> str:
    """Tabulate the sinks, and whether each has followed its store and every deletion."""
    header = ["SINK", "KIND", "STORE", "GENERATION", "PUBLISHED", "STATE"]
    rows = [(sink.name, sink.kind, sink.store, sink.generation, sink.published, _state(sink)) for sink in sinks]
    return table(header, rows, "Nothing is published. Try: sourcekeep store publish STORE --sink NAME")


def removed(report: "SinkRemoved", sink: str) -> str:
    """Say how much was taken out of a sink, or that it was abandoned."""
    if report.items is None:
        return f"Abandoned '{sink}'. What it holds is beyond erasure, and later receipts say so."
    return f"Removed {count(report.items, 'item')} from '{sink}'."


def _state(sink: "SinkView") -> str:
    if sink.purge_due:
        advice = sink.fault or "Run: sourcekeep sweep"
        return f"PURGE DUE. {advice}"
    if sink.behind:
        return "behind"
    return "current"
