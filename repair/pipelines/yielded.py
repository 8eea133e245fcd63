"""Check what a pipeline yields, and make it an item with a home among the segments that it was shown. No I/O."""

from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sourcekeep.ledger.histories.events import Event
from sourcekeep.repair.builders.items import Cited, Given, Item
from sourcekeep.repair.pipelines.batches import Batch

ORIGIN = "pipeline"
_WEIGHT = 2.0  # that of a note which states a fact


class Malformed(Exception):
    """What was yielded is no item. The message says why, and quotes none of it."""


class _Source(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    history: str
    id: str


class _Yielded(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: Annotated[str, Field(pattern=r"\S")]
    id: str | int | None = None
    metadata: dict[str, Any] | None = None
    fact: tuple[str, str, str] | None = None
    sources: list[_Source] | None = None


_RULES = {
    "text": "its `text` must be a string that is not blank",
    "id": "its `id` must be a string",
    "metadata": "its `metadata` must be a dict",
    "fact": "its `fact` must be three strings: a subject, a predicate and an object",
    "sources": "its `sources` must be a list of dicts, each with a `history` and an `id`",
}
_GENERAL_RULE = f"it must be a dict with no keys but these: {', '.join(_RULES)}"


class _Taken(NamedTuple):
    batch: Batch
    event: Event


class Homed(NamedTuple):
    """An item, and the segment that it is kept with."""

    segment_id: int
    item: Item


class Provenance:
    """Knows which of a subject's events the pipeline has taken, and so which an item may cite."""

    def __init__(self, first: Batch):
        self._last = first  # An item that comes before any batch was taken is credited to the first.
        self._taken: dict[tuple[str, str], _Taken] = {}  # by history and id

    def note_taken(self, batch: Batch) -> None:
        """Note that the pipeline has been given a batch."""
        self._last = batch
        for event in batch.events:
            self._taken[batch.history, event.id] = _Taken(batch, event)

    def to_item(self, value: object) -> Homed:
        """Return the item for what was yielded, at home with its newest source. Raise Malformed if it is none."""
        yielded = _parse(value)
        sources = sorted(self._sources(yielded), key=lambda source: (source.event.time, source.event.seq))
        home = sources[-1].batch.segment_id

        cited = [Cited.of(event) for batch, event in sources if batch.segment_id == home]
        others = [(batch.history, event.id) for batch, event in sources if batch.segment_id != home]
        given_id = None if yielded.id is None else str(yielded.id)
        given = Given(given_id, yielded.metadata or {}, others)
        return Homed(home, Item(ORIGIN, cited, yielded.text, fact=yielded.fact, weight=_WEIGHT, given=given))

    def _sources(self, yielded: _Yielded) -> list[_Taken]:
        if not yielded.sources:
            return [_Taken(self._last, event) for event in self._last.events]

        names = dict.fromkeys((source.history, source.id) for source in yielded.sources)
        if not names.keys() <= self._taken.keys():
            raise Malformed("its `sources` must be events that the pipeline has taken")
        return [self._taken[name] for name in names]


def _parse(value: object) -> _Yielded:
    if isinstance(value, dict) and isinstance(fact := value.get("fact"), dict):  # as `store items` shows one
        value = value | {"fact": [fact.get(part) for part in ("subject", "predicate", "object")]}

    try:
        return _Yielded.model_validate(value)
    except ValidationError as error:
        place = error.errors()[0]["loc"]
        field = str(place[0]) if place else ""
        raise Malformed(_RULES.get(field, _GENERAL_RULE)) from None
