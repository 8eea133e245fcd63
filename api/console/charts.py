"""The geometry of a store's charts. Positions are percentages, from the top left, so that text keeps its size."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from sourcekeep.ledger.base.times import parse_time
from sourcekeep.repair.operations.outlook import Outlook, PastDrill
from sourcekeep.repair.quality.gates import Gate
from sourcekeep.results import LastDrill

_DAY = 86400
_HORIZON = 372 * _DAY  # a week over a year, or the default class's deadline would lie on the edge
_FORECAST_DAYS = {"In a week": 7, "In 30 days": 30, "In 90 days": 90, "In 180 days": 180, "In a year": 365}

_FRACTIONS = ("coverage", "retrieval", "answers", "fidelity")
_CHARTED_GATES = ("tokens", "seconds", "usd", *_FRACTIONS, "latency_ms")
_TITLES = {"usd": "Cost, $", "latency_ms": "Latency, ms"}
_MARGIN = 4  # beside the first dot and the last


class Tick(NamedTuple):
    """The start of a month, on the time axis."""

    x: float
    month: str


class Forecast(NamedTuple):
    """How many events will be left at some time."""

    label: str
    events: int


@dataclass(frozen=True)
class EvidenceChart:
    """The source events that retention will leave over the coming year."""

    retained: int  # today
    steps: str  # an SVG path
    ticks: list[Tick]
    forecasts: list[Forecast]


@dataclass(frozen=True)
class Dot:
    """What one drill measured for one gate."""

    x: float
    y: float
    at: str
    gate: Gate
    drill_passed: bool


@dataclass(frozen=True)
class DrillChart:
    """One limit or gate, from drill to drill."""

    title: str
    is_fraction: bool  # If so, its threshold is a minimum. Otherwise that is a maximum.
    dots: list[Dot]
    line: str  # an SVG path through the dots
    thresholds: str  # an SVG path of the threshold at each drill


class _Measurement(NamedTuple):
    run: LastDrill
    gate: Gate


def evidence_chart(outlook: Outlook) -> EvidenceChart:
    """Lay out the chart of a store's evidence, which steps down at each deadline."""
    forecasts = []
    for label, days in _FORECAST_DAYS.items():
        forecasts.append(Forecast(label, outlook.left_at(outlook.now + days * _DAY)))
    return EvidenceChart(
        retained=outlook.retained,
        steps=_expiry_steps(outlook),
        ticks=_every_second_month(outlook.now),
        forecasts=forecasts,
    )


def drill_charts(drills: list[PastDrill]) -> list[DrillChart]:
    """Lay out a chart for each limit and gate that has anything to show. The drills must be oldest first."""
    charts = []
    for name in _CHARTED_GATES:
        measurements = _measurements(name, drills)
        if any(gate.value or gate.threshold is not None for _, gate in measurements):
            charts.append(_drill_chart(name, measurements, drills))
    return charts


def _expiry_steps(outlook: Outlook) -> str:
    remaining = outlook.retained
    y_by_x = {}  # Deadlines that are too close to tell apart make one step.
    for deadline, events in outlook.expiries:
        seconds_ahead = deadline - outlook.now
        if seconds_ahead <= _HORIZON:
            remaining -= events
            y_by_x[_x_in_year(seconds_ahead)] = _y(remaining, top=outlook.retained)
    steps = "".join(f"H{x}V{y}" for x, y in y_by_x.items())
    return f"M0 0{steps}H100"


def _every_second_month(now: float) -> list[Tick]:
    today = datetime.fromtimestamp(now, UTC)
    ticks = []
    for months_ahead in range(2, 13, 2):
        years_ahead, month_index = divmod(today.month - 1 + months_ahead, 12)
        start = datetime(today.year + years_ahead, month_index + 1, 1, tzinfo=UTC)
        ticks.append(Tick(_x_in_year(start.timestamp() - now), f"{start:%b}"))
    return ticks


def _measurements(name: str, drills: list[PastDrill]) -> list[_Measurement]:
    measurements = []
    for drill in drills:
        for gate in drill.gates:
            if gate.name == name and gate.value is not None:
                measurements.append(_Measurement(drill.run, gate))
    return measurements


def _drill_chart(name: str, measurements: list[_Measurement], drills: list[PastDrill]) -> DrillChart:
    is_fraction = name in _FRACTIONS
    top = 1.0
    if not is_fraction:
        highest = max(max(gate.value or 0, gate.threshold or 0) for _, gate in measurements)
        top = highest or 1

    dots = []
    for run, gate in measurements:
        x = _x_among_drills(run, drills)
        y = _y(gate.value or 0, top)
        dots.append(Dot(x=x, y=y, at=run.at, gate=gate, drill_passed=run.passed))

    return DrillChart(
        title=_TITLES.get(name, name.capitalize()),
        is_fraction=is_fraction,
        dots=dots,
        line="M" + "L".join(f"{dot.x} {dot.y}" for dot in dots),
        thresholds=_threshold_path(dots, top),
    )


def _threshold_path(dots: list[Dot], top: float) -> str:
    """Draw each drill's threshold from its dot to the next. The first and the last run out to the edges."""
    changes = [dot.x for dot in dots[1:]]
    starts = [0, *changes]
    ends = [*changes, 100]
    path = ""
    for dot, start, end in zip(dots, starts, ends, strict=True):
        if dot.gate.threshold is not None:
            path += f"M{start} {_y(dot.gate.threshold, top)}H{end}"
    return path


def _x_in_year(seconds_ahead: float) -> float:
    return round(100 * seconds_ahead / _HORIZON, 1)


def _x_among_drills(run: LastDrill, drills: list[PastDrill]) -> float:
    first = parse_time(drills[0].run.at)
    last = parse_time(drills[-1].run.at)
    if last <= first:
        return 50
    elapsed = parse_time(run.at) - first
    width = 100 - 2 * _MARGIN
    return round(_MARGIN + width * elapsed / (last - first), 2)


def _y(value: float, top: float) -> float:
    return round(100 - 100 * value / top, 2)
