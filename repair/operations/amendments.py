"""Turn a change that an agent made to its own memory into corrections of the events that it concerns.

The agent often cannot name those events: it has restarted, or never knew them. So it says what it took back, and they
are found here, among the subject's events that still stand. Only events from before the change are looked at.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import NamedTuple, NotRequired, TypedDict

from sourcekeep.adapters import replay_options
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import events, recalled, segments, visibility
from sourcekeep.ledger.histories.events import Event
from sourcekeep.repair.text.sentences import CLAUSE, SENTENCE, join_clauses
from sourcekeep.repair.text.values import Contents, find_values
from sourcekeep.repair.text.words import STOP_WORDS, stems

_EXACT_KINDS = ("code", "email", "url", "phone", "amount", "number")
_TOO_UNLIKE = 0.5  # A sentence with no more of a fact's words than this does not say it.


class Turn(NamedTuple):
    """Something that was said in a history."""

    role: str
    text: str
    name: str | None = None


_NOTHING = Turn("system", "")


class Correction(TypedDict):
    """An event in the native format, without its subject and its id."""

    history: str
    corrects: str
    role: str
    text: str
    name: str | None
    time: NotRequired[float]
    restates: NotRequired[bool]
    replay: NotRequired[replay_options.ReplayOptions]


@dataclass(frozen=True)
class Standing:
    """An event that is retained and in view, with the name of its history."""

    history: str
    event: Event

    def replaced_by(self, turn: Turn | None) -> Correction:
        """Return the correction that puts a turn in this event's place. With None, it takes the event back."""
        role, text, name = turn or _NOTHING
        return Correction(history=self.history, corrects=self.event.id, role=role, text=text, name=name)

    def says(self, role: str, text: str) -> bool:
        """Return whether the event has exactly this role and text."""
        return self.event.role == role and self.event.text == text


def standing(tx: Transaction, tenant: str, subject: str, history: str | None, before: float) -> list[Standing]:
    """Return the subject's events with text that still stand, from before a time, in the order of their recording.

    The caller must have asked the policy, and must show nothing of them to anyone.
    """
    keys = tx.ledger.keys
    history_hash = keys.name(tenant, history) if history else None
    in_scope = segments.in_scope(tx, tenant, keys.subject(tenant, subject), history_hash)
    hidden = visibility.out_of_view(in_scope)
    to_open = []
    for segment in in_scope:
        in_view = segment.retained(tx.now) & ~hidden.get(segment.id, 0)
        if in_view:
            to_open.append((segment, in_view))

    candidates = []
    for source in events.open_segments(tx, to_open):
        for event in source.events:
            if source.label and event.text and min(event.time, event.recorded) <= before:
                candidates.append(Standing(source.label.history, event))
    return sorted(candidates, key=lambda candidate: candidate.event.seq)


def undo(candidates: list[Standing], turns: Sequence[Turn]) -> Iterator[Correction]:
    """Take back, for each turn, the last event that says just what it says."""
    newest_first = candidates[::-1]
    for turn in turns:
        text = recalled.without_frames(turn.text)
        for index, candidate in enumerate(newest_first):
            if candidate.says(turn.role, text):
                del newest_first[index]
                yield candidate.replaced_by(None)
                break


def edit(candidates: list[Standing], message_id: str, turns: Sequence[Turn]) -> Iterator[Correction]:
    """Put new turns in place of a message's events. Their ids begin with the message's, and so must the new ones'."""
    old = [candidate for candidate in candidates if _is_of_message(candidate.event, message_id)]
    if not old or _say_the_same(old, turns):
        return
    # An event with no turn left for it is taken back. Turns with no event left for them all correct the last.
    for replaced, turn in zip_longest(old, turns):
        yield (replaced or old[-1]).replaced_by(turn)


def retract(candidates: list[Standing], fact: str, subject: str, *, only_in_full: bool) -> Iterator[Correction]:
    """Restate each event that says the fact, without the sentences or clauses that do.

    They are those that have all of its words or, failing that and unless `only_in_full`, the most of them.
    """
    retracted = _Fact(fact, subject)
    sentences_by_event = [SENTENCE.findall(candidate.event.text) for candidate in candidates]
    best = max(map(retracted.likeness, chain.from_iterable(sentences_by_event)), default=0.0)
    if best <= _TOO_UNLIKE or (only_in_full and best < 1):
        return

    for candidate, sentences in zip(candidates, sentences_by_event, strict=True):
        rest = "".join(retracted.cut_from(sentence, best) for sentence in sentences)
        if rest != candidate.event.text:
            yield _restate(candidate, rest.strip())


class _Fact:
    """A fact that an agent has taken back, by its telling words and its codes and numbers."""

    def __init__(self, fact: str, subject: str):
        self._stems = set(stems(fact, STOP_WORDS | {"user"})) - set(stems(subject))
        self._exact_values = [value for value in find_values(fact) if value.kind in _EXACT_KINDS]

    def likeness(self, text: str) -> float:
        """Return the share of the fact's words that a text has, or 0 if it lacks one of the codes or numbers."""
        common = self._stems.intersection(stems(text))
        if not common or not all(map(Contents(text).has, self._exact_values)):
            return 0.0
        return len(common) / len(self._stems)

    def cut_from(self, sentence: str, enough: float) -> str:
        """Return the sentence without whatever in it has `enough` likeness to the fact."""
        if self.likeness(sentence) < enough:
            return sentence
        clauses = CLAUSE.findall(sentence)
        other_clauses = [clause for clause in clauses if self.likeness(clause) < enough]
        if not other_clauses or other_clauses == clauses:  # Every clause says it, or only all of them together do.
            return ""
        return join_clauses(other_clauses)


def _restate(old: Standing, text: str) -> Correction:
    """Return the correction that leaves only this text of an event, at the event's own time."""
    turn = Turn(old.event.role, text, old.event.name) if text else None
    correction = old.replaced_by(turn)
    correction["time"] = old.event.time
    correction["restates"] = bool(text)
    if text and (options := replay_options.in_record(old.event.original)):
        correction["replay"] = options  # The rest of the event keeps its scope and its metadata.
    return correction


def _is_of_message(event: Event, message_id: str) -> bool:
    return event.id == message_id or event.id.startswith(f"{message_id}#")


def _say_the_same(old: list[Standing], turns: Sequence[Turn]) -> bool:
    if len(old) != len(turns):
        return False
    return all(candidate.says(turn.role, turn.text) for candidate, turn in zip(old, turns, strict=True))
