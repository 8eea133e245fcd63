"""A probe is a question about one subject, with a known answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from sourcekeep.ledger.importers.fields import name_of
from sourcekeep.repair.builders.analysis import FILLER_WORDS
from sourcekeep.repair.text import scoring
from sourcekeep.repair.text.words import stems

BLANK = "____"  # stands for the answer in a question that was made from a sentence
MOST_TAGS = 50  # of one store or plan, whose reports have a part for each
_LONGEST_TAG = 64

# A history's name and an event's id. A user may leave the history empty where the id alone names one event.
EventName = tuple[str, str]

# A probe is generated, and asks for one of the source's values or for an ordinary word, or it is a user's own.
ProbeKind = Literal["values", "words", "own"]


@dataclass(frozen=True)
class Probe:
    """A question with its answer, and perhaps the events that hold that."""

    subject: str
    question: str
    answer: str
    sources: tuple[EventName, ...] = ()
    inferred: bool = field(default=False, compare=False)  # whether its sources imply the answer without spelling it out
    tags: tuple[str, ...] = ()  # sorted; see tags.py

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Self:
        """Read a probe as a user gives it. A source is an event's id, or an object with `history` and `id`.

        Raise ValueError if a source or a tag is not valid.
        """
        given = record.get("sources") or []
        if not isinstance(given, list):
            given = [given]
        sources = tuple(map(_event_name, given))
        if not all(event_id for _, event_id in sources):
            raise ValueError("each source needs an id")
        tags = _tag_names(record.get("tags") or record.get("tag") or [])
        return cls(record["subject"], record["question"], record["answer"], sources, tags=tags)

    def search_text(self) -> str:
        """Return what a retriever is given."""
        return self.question.replace(BLANK, " ")

    def answered_by(self, text: str) -> bool:
        """Return whether an item's or an event's text holds the answer, in any spelling."""
        return scoring.contains_answer(text, self.answer)

    def leads_to_answer(self, text: str, speaker: str) -> bool:
        """Return whether an item that cites one of the sources has what an inferred answer would be drawn from.

        No item can be expected to spell such an answer out. So it is enough that it speaks of what the probe does.
        """
        asked_about = set(stems(f"{self.question} {self.answer}", FILLER_WORDS)) - set(stems(speaker))
        return self.inferred and not asked_about.isdisjoint(stems(text, FILLER_WORDS))

    def accepts(self, reply: str) -> bool:
        """Return whether a reader's reply gives the answer."""
        return scoring.gives_answer(reply, self.question, self.answer)


@dataclass(frozen=True, kw_only=True)
class GeneratedProbe(Probe):
    """A probe that was made from a sentence of the source."""

    kind: ProbeKind
    cue: str

    def search_text(self) -> str:
        """Return the cue, since the question is the source's own sentence."""
        return self.cue


def kind_of(probe: Probe) -> ProbeKind:
    """Return how a probe was made."""
    if isinstance(probe, GeneratedProbe):
        return probe.kind
    return "own"


def _event_name(source: object) -> EventName:
    fields = source if isinstance(source, dict) else {"id": source}
    history = name_of(fields.get("history"), "history")
    event_id = name_of(fields.get("id"), "id")
    return history or "", event_id or ""


def _tag_names(given: object) -> tuple[str, ...]:
    """Read one tag, or a list of them. No message repeats a tag, since it may be personal."""
    listed = given if isinstance(given, list) else [given]
    names = set()
    for tag in listed:
        name = " ".join((name_of(tag, "tags") or "").split())
        if not 1 <= len(name) <= _LONGEST_TAG or not name.isprintable():
            raise ValueError(f"each tag must be 1 to {_LONGEST_TAG} printable characters")
        names.add(name)
    return tuple(sorted(names))
