"""Generate histories whose questions have random codes as answers, so that no model can know or guess one.

A seed must always give the same bytes, so the order of the random draws here must not change.
"""

import random
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import resources
from itertools import product
from typing import Any

from sourcekeep.ledger.base.times import iso

KINDS = ("direct", "change", "contradiction", "multi_step", "alias")
HISTORIES = 48
QUESTIONS = 160  # for each history
MOST_QUESTIONS = 600
_START_TIME = 1_767_603_600  # 5 January 2026
_SECONDS_BETWEEN_EVENTS = 1800
_SMALL_TALK_CHANCE = 0.6  # before each statement
_HISTORY_NAME = "chat"
_LETTERS = "ABCDEFGHJKLMNPQRSTUVWXYZ"
_DIGITS = "23456789"
_CODE_SHAPE = (_LETTERS, _LETTERS, "-", _DIGITS, _LETTERS, _DIGITS, _DIGITS)


@dataclass(frozen=True)
class Generated:
    """One subject's history and the questions about it, as the lines of two JSON Lines files."""

    events: list[dict[str, Any]]  # in the native format
    probes: list[dict[str, Any]]  # in the format of a probes file, with each one's `kind`

    @property
    def subject(self) -> str:
        """The subject of all the events, who has no other history."""
        return str(self.events[0]["subject"])

    @property
    def question_kinds(self) -> list[str]:
        """The kind of each probe, in order."""
        return [probe["kind"] for probe in self.probes]


@dataclass(frozen=True)
class _Case:
    """One question, with the statements that the history must make for it."""

    kind: str
    statements: list[str]  # in the order in which they must be said
    evidence: list[int]  # the indexes of those that the answer rests on, the one that holds it last
    question: str
    answer: str


def generate(histories: int = HISTORIES, questions: int = QUESTIONS, seed: int = 0) -> Iterator[Generated]:
    """Yield the histories. Each has a subject of its own, and does not depend on how many others there are."""
    for number in range(1, histories + 1):
        writer = _HistoryWriter(f"person-{number:03}", random.Random(f"{seed}/{number}"))
        # The kinds take turns across histories, so that short ones cover them all.
        question_numbers = range((number - 1) * questions, number * questions)
        kinds = [KINDS[question % len(KINDS)] for question in question_numbers]
        yield writer.write(kinds)


@cache
def _wording() -> dict[str, list[str]]:
    file = resources.files(__package__) / "wording.toml"
    return tomllib.loads(file.read_text("utf-8"))


class _HistoryWriter:
    """Writes the history of one subject. Each instance is used once."""

    def __init__(self, subject: str, rng: random.Random):
        self._subject = subject
        self._rng = rng
        self._unused_people = self._shuffled_names("first_names", "last_names", separator=" ")
        self._unused_nicknames = self._shuffled_names("nickname_starts", "nickname_ends", separator="")
        self._events: list[dict[str, Any]] = []

    def write(self, kinds: list[str]) -> Generated:
        """Return a history with one question for each entry of `kinds`."""
        cases = [self._new_case(kind) for kind in kinds]

        # A case gets a turn for each statement. Shuffling turns mixes the cases, and keeps the order within each.
        turns = []
        for index, case in enumerate(cases):
            turns += [index] * len(case.statements)
        self._rng.shuffle(turns)

        event_ids_by_case: list[list[str]] = [[] for _ in cases]
        for index in turns:
            if self._rng.random() < _SMALL_TALK_CHANCE:
                self._add_event("user", self._phrase("small_talk"))
                self._add_event("assistant", self._phrase("replies"))
            event_ids = event_ids_by_case[index]
            next_statement = cases[index].statements[len(event_ids)]
            event_ids.append(self._add_event("user", next_statement))

        probes = [self._probe(case, event_ids) for case, event_ids in zip(cases, event_ids_by_case, strict=True)]
        return Generated(self._events, probes)

    def _new_case(self, kind: str) -> _Case:
        person = self._unused_people.pop()
        possession = self._phrase("things")
        code = self._new_code()
        thing = f"{person}'s {possession}"
        statement = self._phrase("states", thing=thing, code=code)

        if kind == "direct":
            question = self._phrase("asks", thing=thing)
            return _Case(kind, [statement], evidence=[0], question=question, answer=code)
        if kind == "change":
            newer_code = self._new_code()
            change = self._phrase("changes", thing=thing, code=newer_code)
            question = self._phrase("asks_latest", thing=thing)
            return _Case(kind, [statement, change], evidence=[1], question=question, answer=newer_code)
        if kind == "contradiction":
            false_claim = self._phrase("contradicts", thing=thing, code=self._new_code())
            question = self._phrase("asks_true", thing=thing)
            return _Case(kind, [statement, false_claim], evidence=[0], question=question, answer=code)

        # The remaining kinds ask about the person under another name, which a second statement links to theirs.
        if kind == "alias":
            other_name = self._unused_nicknames.pop()
            link = self._phrase("aliases", person=person, nickname=other_name)
        else:
            relative = self._unused_people.pop()
            relation = self._phrase("relations")
            other_name = f"{relative}'s {relation}"
            link = self._phrase("relates", person=relative, relation=relation, other=person)
        question = self._phrase("asks", thing=f"{other_name}'s {possession}")
        return _Case(kind, [link, statement], evidence=[0, 1], question=question, answer=code)

    def _probe(self, case: _Case, event_ids: list[str]) -> dict[str, Any]:
        return {
            "subject": self._subject,
            "question": case.question,
            "answer": case.answer,
            "sources": [{"history": _HISTORY_NAME, "id": event_ids[index]} for index in case.evidence],
            "kind": case.kind,
        }

    def _add_event(self, role: str, text: str) -> str:
        """Append an event to the history and return its id."""
        number = len(self._events) + 1
        event = {
            "subject": self._subject,
            "history": _HISTORY_NAME,
            "id": str(number),
            "role": role,
            "text": text,
            "time": iso(_START_TIME + _SECONDS_BETWEEN_EVENTS * number),
        }
        self._events.append(event)
        return event["id"]

    def _new_code(self) -> str:
        return "".join(self._rng.choice(characters) for characters in _CODE_SHAPE)

    def _phrase(self, list_name: str, **blanks: str) -> str:
        """Return a random entry of a list in wording.toml, with its blanks filled in."""
        template = self._rng.choice(_wording()[list_name])
        return template.format(**blanks)

    def _shuffled_names(self, starts: str, ends: str, separator: str) -> list[str]:
        """Return every name that two lists in wording.toml can make, in random order."""
        pairs = product(_wording()[starts], _wording()[ends])
        names = [separator.join(pair) for pair in pairs]
        return self._rng.sample(names, len(names))
