"""Turn a change that an agent made to its own memory into corrections of the events that it concerns.

The agent often cannot name those events: it has restarted, or never knew them. So it says what it took back, and they
are found here, among the subject's events that still stand. Only events from before the change are looked at.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import events, recalled, segments
from sourcekeep.ledger.histories.events import Event
from sourcekeep.repair.text.values import Contents, find_values
from sourcekeep.repair.text.words import STOP_WORDS, stems

Correction = dict[str, Any]  # an event in the native format, less its subject and its id
_SENTENCE = re.compile(r".+?(?:[.!?]+(?:\s+|$)|\n+|$)", re.DOTALL)
_CLAUSE = re.compile(r".+?(?:(?=,? (?:and|but) )|;\s*|$)", re.DOTALL)
_CODES = ("code", "email", "url", "phone", "amount", "number")


class Turn(NamedTuple):
    role: str
    text: str
    name: str | None = None


@dataclass(frozen=True)
class Standing:
    history: str
    event: Event

    def replaced_by(self, turn: Turn | None) -> Correction:
        said = turn or Turn("system", "")
        return {"history": self.history, "corrects": self.event.id, **said._asdict()}


def standing(tx: Transaction, tenant: str, subject: str, history: str | None, before: float) -> list[Standing]:
    """In recorded order. The caller has asked the policy, and shows nothing of them to anyone."""
    keys = tx.ledger.keys
    found = segments.in_scope(
        tx, tenant, keys.subject(tenant, subject), keys.name(tenant, history) if history else None
    )
    hidden = segments.out_of_view(found)
    wanted = [(segment, mask) for segment in found if (mask := segment.retained(tx.now) & ~hidden.get(segment.id, 0))]
    listed = [
        Standing(opened.label.history, event)
        for opened in events.open_segments(tx, wanted)
        for event in opened.events
        if opened.label and event.text and min(event.time, event.recorded) <= before
    ]
    return sorted(listed, key=lambda each: each.event.seq)


def undo(found: list[Standing], turns: Sequence[Turn]) -> Iterator[Correction]:
    """Take back the last event that says just what each turn says."""
    left = list(found)
    for turn in turns:
        said = turn.role, recalled.left_of(turn.text)
        if last := next((each for each in reversed(left) if (each.event.role, each.event.text) == said), None):
            left.remove(last)
            yield last.replaced_by(None)


def edit(found: list[Standing], message_id: str, turns: Sequence[Turn]) -> Iterator[Correction]:
    """Put new turns in place of a message's events. Their ids begin with the message's, and so must the new ones'."""
    old = [each for each in found if each.event.id == message_id or each.event.id.startswith(f"{message_id}#")]
    if not old or [(each.event.role, each.event.text) for each in old] == [(turn.role, turn.text) for turn in turns]:
        return
    for at in range(max(len(old), len(turns))):
        yield old[min(at, len(old) - 1)].replaced_by(turns[at] if at < len(turns) else None)


def retract(found: list[Standing], fact: str, subject: str, *, only_in_full: bool) -> Iterator[Correction]:
    """Restate each event that says the fact, without the sentences or clauses that do.

    They are those that have all of its words or, failing that and unless `only_in_full`, the most of them.
    """
    measure = _Likeness(fact, subject)
    sentences = [(each, _SENTENCE.findall(each.event.text)) for each in found]
    best = max((measure(sentence) for _, own in sentences for sentence in own), default=0.0)
    if best <= 0.5 or (only_in_full and best < 1):
        return
    for each, own in sentences:
        rest = "".join(_without(sentence, measure, best) for sentence in own)
        if rest != each.event.text:
            turn = Turn(each.event.role, rest.strip(), each.event.name) if rest.strip() else None
            yield each.replaced_by(turn) | {"time": each.event.time, "restates": turn is not None}


class _Likeness:
    """The share of a fact's words that a text has; 0 if it lacks one of the fact's codes or numbers."""

    def __init__(self, fact: str, subject: str):
        self._terms = set(stems(fact, STOP_WORDS | {"user"})) - set(stems(subject))
        self._codes = [value for value in find_values(fact) if value.kind in _CODES]

    def __call__(self, text: str) -> float:
        common = self._terms.intersection(stems(text))
        if not common or not all(map(Contents(text).has, self._codes)):
            return 0.0
        return len(common) / len(self._terms)


def _without(sentence: str, measure: _Likeness, enough: float) -> str:
    if measure(sentence) < enough:
        return sentence
    clauses = _CLAUSE.findall(sentence)
    others = [clause for clause in clauses if measure(clause) < enough]
    if len(others) in (0, len(clauses)):
        return ""
    return re.sub(r"^,? (?:and|but) ", "", "".join(others)).rstrip(".;!? \n") + ". "
