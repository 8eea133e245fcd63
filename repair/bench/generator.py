"""Seeded histories whose questions have random codes as answers, so that no model can know or guess one."""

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
HISTORIES, QUESTIONS, MOST_QUESTIONS = 48, 160, 600
_START = 1_767_603_600  # 5 January 2026
_SMALL_TALK = 0.6  # the chance of some before each statement
_LETTERS, _DIGITS = "ABCDEFGHJKLMNPQRSTUVWXYZ", "23456789"


@dataclass(frozen=True)
class Generated:
    events: list[dict[str, Any]]  # in the native format
    probes: list[dict[str, Any]]  # in the format of a probes file, with each one's `kind`


@dataclass(frozen=True)
class _Case:
    kind: str
    statements: list[str]  # in the order in which they must be said
    needed: list[int]  # those that the answer rests on, the one that holds it last
    question: str
    answer: str


def generate(histories: int = HISTORIES, questions: int = QUESTIONS, seed: int = 0) -> Iterator[Generated]:
    """Each history has a subject of its own, and does not depend on how many others there are."""
    for number in range(1, histories + 1):
        yield _History(f"person-{number:03}", random.Random(f"{seed}/{number}")).write(
            questions, (number - 1) * questions
        )


@cache
def _wording() -> dict[str, list[str]]:
    return tomllib.loads((resources.files(__package__) / "wording.toml").read_text("utf-8"))


class _History:
    def __init__(self, subject: str, chance: random.Random):
        self._subject, self._chance = subject, chance
        self._people = self._distinct("first_names", "last_names", " ")
        self._nicknames = self._distinct("nickname_starts", "nickname_ends", "")
        self._events: list[dict[str, Any]] = []

    def write(self, questions: int, earlier: int) -> Generated:
        """The kinds take turns across histories, so that short ones cover them all."""
        cases = [self._case(KINDS[(earlier + number) % len(KINDS)]) for number in range(questions)]
        turns = [at for at, case in enumerate(cases) for _ in case.statements]
        self._chance.shuffle(turns)
        said: list[list[str]] = [[] for _ in cases]
        for at in turns:
            if self._chance.random() < _SMALL_TALK:
                self._say("user", self._pick("small_talk"))
                self._say("assistant", self._pick("replies"))
            said[at].append(self._say("user", cases[at].statements[len(said[at])]))
        return Generated(self._events, [self._probe(case, ids) for case, ids in zip(cases, said, strict=True)])

    def _case(self, kind: str) -> _Case:
        person, what, code = self._people.pop(), self._pick("things"), self._code()
        thing = f"{person}'s {what}"
        stated = self._pick("states", thing=thing, code=code)
        if kind == "direct":
            return _Case(kind, [stated], [0], self._pick("asks", thing=thing), code)
        if kind == "change":
            changed = self._pick("changes", thing=thing, code=(newer := self._code()))
            return _Case(kind, [stated, changed], [1], self._pick("asks_latest", thing=thing), newer)
        if kind == "contradiction":
            denied = self._pick("contradicts", thing=thing, code=self._code())
            return _Case(kind, [stated, denied], [0], self._pick("asks_true", thing=thing), code)
        if kind == "alias":
            called = self._nicknames.pop()
            link = self._pick("aliases", person=person, nickname=called)
        else:
            start, relation = self._people.pop(), self._pick("relations")
            link, called = self._pick("relates", person=start, relation=relation, other=person), f"{start}'s {relation}"
        return _Case(kind, [link, stated], [0, 1], self._pick("asks", thing=f"{called}'s {what}"), code)

    def _probe(self, case: _Case, ids: list[str]) -> dict[str, Any]:
        sources = [{"history": "chat", "id": ids[at]} for at in case.needed]
        asked = {"question": case.question, "answer": case.answer, "sources": sources, "kind": case.kind}
        return {"subject": self._subject, **asked}

    def _say(self, role: str, text: str) -> str:
        number = len(self._events) + 1
        where = {"subject": self._subject, "history": "chat", "id": str(number)}
        self._events.append({**where, "role": role, "text": text, "time": iso(_START + 1800 * number)})
        return str(number)

    def _code(self) -> str:
        pattern = _LETTERS, _LETTERS, "-", _DIGITS, _LETTERS, _DIGITS, _DIGITS
        return "".join(map(self._chance.choice, pattern))

    def _pick(self, name: str, **parts: str) -> str:
        return self._chance.choice(_wording()[name]).format(**parts)

    def _distinct(self, starts: str, ends: str, between: str) -> list[str]:
        names = [between.join(pair) for pair in product(_wording()[starts], _wording()[ends])]
        return self._chance.sample(names, len(names))
