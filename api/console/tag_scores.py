"""A drill's scores, arranged as a table with a row for each tag of the store's probes."""

from contextlib import suppress
from dataclasses import dataclass

from sourcekeep.api.console.visits import Visit
from sourcekeep.api.operations import probes
from sourcekeep.errors import Denied
from sourcekeep.repair.operations.outlook import PastDrill
from sourcekeep.repair.quality.gates import Gate, TagFigure


@dataclass(frozen=True)
class TagRow:
    """How the probes with one tag did."""

    id: str
    name: str | None  # None if the visitor may not read it, or if its probes are gone
    figures: dict[str, TagFigure]  # by the gate's name

    @property
    def passed(self) -> bool:
        """Whether the tag passed every gate."""
        return all(figure.passed for figure in self.figures.values())


@dataclass(frozen=True)
class TagScores:
    """The gates that were measured by tag, and the tags, with those that failed first."""

    gates: list[Gate]
    rows: list[TagRow]


def of_last_drill(visit: Visit, store: str, drills: list[PastDrill]) -> TagScores | None:
    """Return the scores of the last of these drills, or None if none of its probes had a tag."""
    if not drills:
        return None
    gates = [gate for gate in drills[-1].gates if gate.tags]
    if not gates:
        return None

    names = _readable_names(visit, store)
    rows: dict[str, TagRow] = {}
    for gate in gates:
        for figure in gate.tags:
            row = rows.setdefault(figure.tag, TagRow(figure.tag, names.get(figure.tag), figures={}))
            row.figures[gate.name] = figure
    return TagScores(gates, sorted(rows.values(), key=lambda row: (row.passed, row.name or row.id)))


def _readable_names(visit: Visit, store: str) -> dict[str, str]:
    """Return the tags' names by id. A name is content, so only whoever may read events is given any."""
    if visit.may("events.read", store=store):
        with suppress(Denied):  # Policy may still keep one of the retention classes from them.
            return {tag.id: tag.name for tag in probes.list_tags(visit, store)}
    return {}
