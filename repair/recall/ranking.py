"""Score entries for a query. No I/O.

A score is a weighted sum of the signals that `Signals` lists. Keyword and dense scores count in standard deviations
from their mean, so that the weights suit any embedder and any number of entries.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Generic, Literal, NamedTuple, TypeVar

import numpy as np
import regex

from sourcekeep.repair.recall import time_cues
from sourcekeep.repair.recall.keyword_index import Array, KeywordIndex
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.text.search_terms import fold, search_terms
from sourcekeep.repair.text.words import words

VERSION = 2  # Raise this whenever the same entries would be ranked differently.
Mode = Literal["hybrid", "dense", "keyword"]
Value = TypeVar("Value")


class Signals(NamedTuple, Generic[Value]):
    """What speaks for an entry. The first five say how well it matches, and the others are priors."""

    keywords: Value
    meaning: Value
    keywords_nearby: Value  # in the entry, the two before it and the one after it
    question_before: Value  # the match of the question that it answers
    best_in_history: Value
    named_speaker: Value
    first_named_speaker: Value  # whom a query is most likely about
    named_month: Value
    named_day: Value
    tells_when: Value  # if the query is about a time
    length: Value
    about_speaker: Value
    is_question: Value


WEIGHTS = Signals(
    keywords=0.2,
    meaning=1.0,
    keywords_nearby=0.5,
    question_before=0.3,
    best_in_history=0.6,
    named_speaker=3.0,
    first_named_speaker=2.0,
    named_month=6.0,
    named_day=4.0,
    tells_when=3.0,
    length=1.0,
    about_speaker=1.0,
    is_question=-1.0,
)
_CLEAR_MATCH = 8.0  # Among few entries no match stands out this far, and the priors shrink with the best one.
_FULL_TURN = 300  # characters; up to here, a longer turn is likelier to hold an answer
_ROLES = {"user", "assistant", "system", "tool"}
_FIRST_PERSON = re.compile(r"\b(?:I|[Mm][ye]|[Ww]e|[Oo]ur)\b")
_QUESTION_MARKS = ("?", "\N{FULLWIDTH QUESTION MARK}", "\N{ARABIC QUESTION MARK}")


class Ranker:
    """Scores one list of entries for any number of queries. Each index is built when it is first needed.

    With `turns`, the entries follow their conversations in order, so that each says something of its neighbours.
    """

    def __init__(self, entries: Sequence[Entry], *, turns: bool):
        self.entries = entries
        self._turns = turns

    def scores(self, query: str, vector: Array | None, mode: Mode) -> Array:
        """Return a score for each entry. One that the mode cannot match gets minus infinity."""
        if mode == "dense":
            return np.where(self._has_vector, self._similarities(vector), -np.inf)

        terms = self._search_terms(query)
        keyword_scores = self._keyword_index.scores(terms)
        signals = self._signals(query, terms, keyword_scores, vector)
        scores: Array = np.array(WEIGHTS) @ np.array(signals)
        if mode == "hybrid":
            return scores
        return np.where(keyword_scores > 0, scores, -np.inf)

    def signals(self, query: str, vector: Array | None) -> Signals[Array]:
        """Return each signal's value for each entry, from which the weights can be fitted."""
        terms = self._search_terms(query)
        return self._signals(query, terms, self._keyword_index.scores(terms), vector)

    def topic(self, query: str) -> str:
        """Return the query without the names of speakers, to be embedded for a hybrid search.

        A name says whose words are meant. In a vector it would draw every greeting that has it.
        """
        rest = query
        for speaker in self._positions_by_speaker:
            rest = regex.sub(rf"(?i)\b{regex.escape(speaker)}(?:['\u2019]s)?\b ?", "", rest)
        if not search_terms(rest):
            return query
        return rest

    def top(self, scores: Array, count: int) -> list[int]:
        """Return the positions of the best entries that match, best first, and without duplicates."""
        chosen: dict[Hashable, int] = {}
        for position in map(int, np.argsort(-scores, kind="stable")):
            if len(chosen) == count or scores[position] == -np.inf:
                break
            chosen.setdefault(self._duplicate_key(position), position)
        return list(chosen.values())

    def _duplicate_key(self, position: int) -> Hashable:
        """Return a key that an index's pieces of one event share, and so do the repeats of a system prompt."""
        entry = self.entries[position]
        if not entry.item.stretch:
            return position
        if entry.latest.speaker == "system":
            return entry.label.subject, entry.text
        return "event", entry.latest.seq

    def _signals(self, query: str, terms: set[str], keyword_scores: Array, vector: Array | None) -> Signals[Array]:
        keywords = _standardise(keyword_scores)
        meaning = self._meaning(vector, otherwise=keywords)
        match = np.maximum(keywords / 2 + meaning, 0)
        trust = min(1, float((keywords + meaning).max()) / _CLEAR_MATCH)  # in the priors
        trust_in_turns = trust if self._turns else 0

        speakers = self._named_speakers(query)
        dates = time_cues.named_dates(query)
        tells_when = np.zeros_like(keywords)
        if dates or time_cues.asks_when(query):
            tells_when = self._tells_when

        return Signals(
            keywords=keywords,
            meaning=meaning,
            keywords_nearby=_standardise(self._keyword_index.scores(terms, self._with_neighbours)),
            question_before=self._from_earlier(match * self._has_question, distance=1),
            best_in_history=self._best_in_history(match),
            named_speaker=trust * self._said_by(speakers),
            first_named_speaker=trust * self._said_by(speakers[:1]),
            named_month=trust * self._said_on(lambda day: any(named.has_month_of(day) for named in dates)),
            named_day=trust * self._said_on(lambda day: any(named.may_be_told_on(day) for named in dates)),
            tells_when=trust * tells_when,
            length=trust_in_turns * self._log_lengths,
            about_speaker=trust_in_turns * self._is_about_speaker,
            is_question=trust_in_turns * self._ends_in_question,
        )

    def _meaning(self, vector: Array | None, otherwise: Array) -> Array:
        """Return the dense scores. Where there is no vector to compare, `otherwise` stands in."""
        if vector is None or not self._has_vector.any():
            return otherwise
        dense = _standardise(self._similarities(vector)[self._has_vector])
        meaning: Array = np.minimum(otherwise, dense.max())  # A rare word stands out further than any vector does.
        meaning[self._has_vector] = dense
        return meaning

    def _similarities(self, vector: Array | None) -> Array:
        similarities = np.zeros(len(self.entries), np.float32)
        if vector is not None:
            similarities[self._has_vector] = self._vectors.reshape(-1, len(vector)) @ vector
        return similarities

    def _search_terms(self, query: str) -> set[str]:
        """Return the query's terms. A speaker's name says whose turns are meant, so it is a term only if alone."""
        terms = set(search_terms(query))
        other_than_names = set(terms)
        for speaker in self._named_speakers(query):
            other_than_names.difference_update(search_terms(speaker))
        return other_than_names or terms

    def _named_speakers(self, query: str) -> list[str]:
        """Return the speakers whom the query names, in the order in which it does."""
        spaced_query = _spaced(query)
        places = {speaker: spaced_query.find(_spaced(speaker)) for speaker in self._positions_by_speaker}
        named = [speaker for speaker, place in places.items() if place >= 0]
        return sorted(named, key=places.__getitem__)

    def _said_by(self, speakers: list[str]) -> Array:
        marks = np.zeros(len(self.entries), np.float32)
        for speaker in speakers:
            marks[self._positions_by_speaker[speaker]] = 1
        return marks

    def _said_on(self, is_meant: Callable[[date], bool]) -> Array:
        marks = np.zeros(len(self.entries), np.float32)
        for day in filter(is_meant, self._positions_by_day):
            marks[self._positions_by_day[day]] = 1
        return marks

    def _with_neighbours(self, values: Array) -> Array:
        """Add to each entry's value those of the two before it and the one after it."""
        widened: Array = values + sum(self._from_earlier(values, distance) for distance in (2, 1, -1))
        return widened

    def _from_earlier(self, values: Array, distance: int) -> Array:
        """Return for each entry the value of the one so far before it in its history, or 0 if there is none."""
        order = self._order_by_history
        histories = self._histories[order]
        places = np.arange(len(order)) - distance
        inside = places.clip(0, len(order) - 1)
        exists = (places == inside) & (histories[inside] == histories)

        moved = np.zeros_like(values)
        moved[order] = np.where(exists, values[order][inside], 0)
        return moved

    def _best_in_history(self, values: Array) -> Array:
        best = np.zeros_like(values)  # by history
        np.maximum.at(best, self._histories, values)
        return best[self._histories]

    def _measure(self, of_text: Callable[[str], float]) -> Array:
        return np.array([of_text(entry.text) for entry in self.entries], np.float32)

    @cached_property
    def _has_vector(self) -> Array:
        return np.array([bool(entry.vector) for entry in self.entries])

    @cached_property
    def _vectors(self) -> Array:
        """The numbers of all the vectors that there are, in one row."""
        return np.frombuffer(b"".join(entry.vector for entry in self.entries), "<f4")

    @cached_property
    def _keyword_index(self) -> KeywordIndex:
        return KeywordIndex([entry.text for entry in self.entries])

    @cached_property
    def _log_lengths(self) -> Array:
        fullness = self._measure(lambda text: min(len(text) + 1, _FULL_TURN) / _FULL_TURN)
        logarithms: Array = np.log(fullness)
        return logarithms

    @cached_property
    def _is_about_speaker(self) -> Array:
        return self._measure(lambda text: bool(_FIRST_PERSON.search(text)))

    @cached_property
    def _has_question(self) -> Array:
        return self._measure(lambda text: any(mark in text for mark in _QUESTION_MARKS))

    @cached_property
    def _ends_in_question(self) -> Array:
        return self._measure(lambda text: text.rstrip().endswith(_QUESTION_MARKS))

    @cached_property
    def _tells_when(self) -> Array:
        return self._measure(time_cues.tells_when)

    @cached_property
    def _positions_by_speaker(self) -> dict[str, list[int]]:
        """The entries of each speaker who seems to be a person, and not a role or a tool."""
        by_speaker = defaultdict(list)
        for position, entry in enumerate(self.entries):
            by_speaker[entry.latest.speaker].append(position)
        people = [speaker for speaker in by_speaker if speaker not in _ROLES and "_" not in speaker and words(speaker)]
        return {speaker: by_speaker[speaker] for speaker in people}

    @cached_property
    def _positions_by_day(self) -> dict[date, list[int]]:
        by_day = defaultdict(list)
        for position, entry in enumerate(self.entries):
            if entry.latest.dated:
                by_day[datetime.fromtimestamp(entry.latest.time, UTC).date()].append(position)
        return by_day

    @cached_property
    def _histories(self) -> Array:
        """A number for each entry's history. Entries that are not turns, or that others wrote, each stand alone."""
        numbers: dict[Hashable, int] = {}
        histories = []
        for position, entry in enumerate(self.entries):
            stands_alone = not self._turns or entry.item.given or entry.item.imported
            histories.append(numbers.setdefault(position if stands_alone else entry.label, len(numbers)))
        return np.array(histories)

    @cached_property
    def _order_by_history(self) -> Array:
        """The entries' positions, with each history's together."""
        return np.argsort(self._histories, kind="stable")


def _spaced(text: str) -> str:
    """Return the words of a text with a space on both sides of each, so that a phrase is found only whole."""
    return f" {' '.join(words(fold(text)))} "


def _standardise(scores: Array) -> Array:
    deviation = float(scores.std()) + 1e-9  # All the scores may be equal.
    return (scores - float(scores.mean())) / deviation
