"""The signed report for a period, in short, and the figures that its page shares."""

from collections import Counter
from collections.abc import Iterable

from sourcekeep.api.presenters.layout import block, count, table
from sourcekeep.results import PeriodReport, ReportedStore

STATUSES = ("recoverable", "unproven", "unavailable", "unknown")
_SECONDS_IN = {"d": 86400, "h": 3600, "min": 60, "s": 1}


def summary(report: PeriodReport) -> str:
    """Tabulate the stores' time by status, and count the drills, erasures, holds and restores."""
    header = ["STORE", *map(str.upper, STATUSES)]
    stores = table(header, map(_store_row, report["stores"]), "There was no store.")

    erasures = report["erasures"]
    erasure_line = _tally("erasure", (erasure["status"] for erasure in erasures))
    times_taken = [erasure["seconds"] for erasure in erasures if erasure["seconds"] is not None]
    if times_taken:
        erasure_line += f". The slowest took {duration(max(times_taken))}."

    lines = [
        *stores.splitlines(),
        _tally("drill", (drill["result"] for drill in report["drills"])),
        erasure_line,
        _tally("other erasure request", ("declined" if each["declined"] else "open" for each in report["requests"])),
        _tally("hold", ("released" if hold["released"] else "in force" for hold in report["holds"])),
        _tally("restore", (f"{restore['kind']} {restore['result']}" for restore in report["restores"])),
        *report["notes"],
    ]
    return block(f"Report on {report['tenant']}, from {report['since']} through {report['until']}", *lines)


def duration(seconds: float) -> str:
    """Return a time in its two largest units, such as "3 d 4 h". The rest is cut off, and never rounded up."""
    left = int(seconds)
    parts: list[tuple[int, str]] = []
    for unit, length in _SECONDS_IN.items():
        amount, left = divmod(left, length)
        if amount or parts:
            parts.append((amount, unit))
    return " ".join(f"{amount:,} {unit}" for amount, unit in parts[:2] if amount) or "0 s"


def time_and_share(store: ReportedStore, status: str) -> str:
    """Return a phrase such as "29 d 23 h (99.9%)". Only the share that was not recoverable is rounded up."""
    seconds = store["seconds"][status]
    if not seconds:
        return "-"
    tenths, rest = divmod(1000 * seconds, sum(store["seconds"].values()))
    if rest and status != "recoverable":
        tenths += 1
    return f"{duration(seconds)} ({tenths / 10:g}%)"


def _store_row(store: ReportedStore) -> list[str]:
    name = store["store"]
    if store["removed"]:
        name += " (removed)"
    return [name, *(time_and_share(store, status) for status in STATUSES)]


def _tally(noun: str, outcomes: Iterable[str]) -> str:
    """Return a phrase such as "3 drills: 2 passed, 1 failed"."""
    counts = Counter(outcomes)
    total = count(counts.total(), noun)
    if not counts:
        return total
    each = [f"{number:,} {outcome.replace('_', ' ')}" for outcome, number in counts.most_common()]
    return f"{total}: {', '.join(each)}"
