"""The geometry of the store's charts. Positions are percentages, from the top left, so that text keeps its size."""

from dataclasses import dataclass
from datetime import UTC, datetime

from sourcekeep.ledger.base.times import iso_second, parse_time
from sourcekeep.repair.operations.outlook import Outlook, PastDrill
from sourcekeep.repair.quality.gates import Gate
from sourcekeep.results import LastDrill

_DAY = 86400
_HORIZON = 372 * _DAY  # a week over, or the default class's deadline would lie on the edge
_SHARES = ("coverage", "retrieval", "answers")
_TITLES = {"usd": "Cost, $", "latency_ms": "Latency, ms"}


@dataclass(frozen=True)
class EvidenceChart:
    retained: int
    steps: str  # an SVG path
    months: list[tuple[float, str]]
    marks: list[tuple[str, str, int]]  # how far ahead, its time, and what is left then


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    at: str
    gate: Gate
    passed: bool  # the drill as a whole


@dataclass(frozen=True)
class DrillChart:
    title: str
    share: bool  # a gate, which is a least; otherwise a limit
    dots: list[Dot]
    line: str
    bound: str  # the threshold at each drill, as an SVG path


def evidence(ahead: Outlook) -> EvidenceChart:
    def x(time: float) -> float:
        return round(100 * (time - ahead.now) / _HORIZON, 1)

    left, heights = ahead.retained, {}
    for deadline, events in ahead.expiries:
        if deadline - ahead.now <= _HORIZON:
            left -= events
            heights[x(deadline)] = round(100 - 100 * left / ahead.retained, 2)
    steps = "M0 0" + "".join(f"H{at}V{height}" for at, height in heights.items()) + "H100"
    today = datetime.fromtimestamp(ahead.now, UTC)
    starts = [
        datetime(today.year + month // 12, month % 12 + 1, 1, tzinfo=UTC)
        for month in range(today.month + 1, today.month + 12, 2)
    ]
    spans = {"In a week": 7, "In 30 days": 30, "In 90 days": 90, "In 180 days": 180, "In a year": 365}
    times = {name: ahead.now + days * _DAY for name, days in spans.items()}
    return EvidenceChart(
        ahead.retained,
        steps,
        [(x(start.timestamp()), f"{start:%b}") for start in starts],
        [(name, iso_second(time), ahead.left_at(time)) for name, time in times.items()],
    )


def drills(past: list[PastDrill]) -> list[DrillChart]:
    """One for each limit and gate that has anything to show."""
    times = [parse_time(drill.run.at) for drill in past]
    charts = []
    for name in ("tokens", "seconds", "usd", *_SHARES, "latency_ms"):
        found = [(drill.run, g) for drill in past for g in drill.gates if g.name == name and g.value is not None]
        if any(gate.value or gate.threshold is not None for _, gate in found):
            charts.append(_drill_chart(name, found, times[0], times[-1]))
    return charts


def _drill_chart(name: str, found: list[tuple[LastDrill, Gate]], first: float, last: float) -> DrillChart:
    top = 1 if name in _SHARES else max(max(gate.value or 0, gate.threshold or 0) for _, gate in found) or 1

    def y(value: float) -> float:
        return round(100 - 100 * value / top, 2)

    dots, bound = [], ""
    for run, gate in found:
        x = round(4 + 92 * (parse_time(run.at) - first) / (last - first), 2) if last > first else 50
        dots.append(Dot(x, y(gate.value or 0), run.at, gate, run.passed))
    for dot, start, end in zip(dots, [0, *(d.x for d in dots[1:])], [*(d.x for d in dots[1:]), 100], strict=True):
        if dot.gate.threshold is not None:
            bound += f"M{start} {y(dot.gate.threshold)}H{end}"
    line = "M" + "L".join(f"{dot.x} {dot.y}" for dot in dots)
    return DrillChart(_TITLES.get(name, name.capitalize()), name in _SHARES, dots, line, bound)
