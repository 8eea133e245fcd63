"""Score entries for a query. No I/O.

A score is the sum of a BM25 score and a dense one, each in standard deviations from its mean. A turn of a conversation
also gains from the turns around it. Priors then favour long turns, and a speaker or a month that the query names.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.text.words import stems, words

VERSION = 1  # Raise this whenever the same entries would be ranked differently.
Array = NDArray[Any]
Mode = Literal["hybrid", "dense", "keyword"]

_BM25_K1 = 1.2
_BM25_B = 0.5

# The part of a turn's score that it passes on, to the turn next to it and to the one beyond.
_TO_LATER_TURNS = (0.4, 0.2)  # These get more, since they answer it.
_TO_EARLIER_TURNS = (0.2, 0.1)
_TO_WHOLE_HISTORY = 0.3  # the part of a history's best score that goes to all its turns

# Priors, in standard deviations.
_NAMED_SPEAKER_BOOST = 3.0
_NAMED_MONTH_BOOST = 4.0
_LENGTH_WEIGHT = 0.9
_FULL_TURN = 300  # characters; up to here, a longer turn is likelier to hold an answer
_CLEAR_MATCH = 8.0  # Among few entries no match stands out this far, and the priors shrink with the best one.

_ROLES = {"user", "assistant", "system", "tool"}
_MONTH_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905


class _Month(NamedTuple):
    name: str
    year: str


class _KeywordIndex:
    """An inverted index of some texts, which scores them by BM25. There must be at least one."""

    def __init__(self, texts: list[str]):
        postings = defaultdict(list)  # by term: each text's position, and how often it has the term
        lengths = []
        for position, text in enumerate(texts):
            terms = stems(text)
            lengths.append(len(terms))
            for term, count in Counter(terms).items():
                postings[term].append((position, count))
        self._postings = postings

        mean_length = max(1.0, sum(lengths) / len(lengths))
        relative_lengths = np.array(lengths, np.float32) / mean_length
        self._length_norms = _BM25_K1 * (1 - _BM25_B + _BM25_B * relative_lengths)

    def scores(self, terms: set[str]) -> Array:
        text_count = len(self._length_norms)
        scores = np.zeros(text_count, np.float32)
        for term in sorted(terms):  # A sum of floats depends on its order.
            if term not in self._postings:
                continue
            positions, counts = np.array(self._postings[term]).T
            matching = len(positions)
            rarity = math.log(1 + (text_count - matching + 0.5) / (matching + 0.5))
            norms = self._length_norms[positions]
            scores[positions] += rarity * counts * (_BM25_K1 + 1) / (counts + norms)
        return scores


class Ranker:
    """Scores one list of entries for any number of queries. Each index is built when it is first needed.

    With `turns`, the entries are the turns of conversations, in order, so that each says something of its neighbours.
    """

    def __init__(self, entries: Sequence[Entry], *, turns: bool):
        self.entries = entries
        self._turns = turns

    def scores(self, query: str, vector: Array | None, mode: Mode) -> Array:
        """Return a score for each entry. In keyword mode, one with no word of the query gets minus infinity."""
        dense = self._dense_scores(vector)
        if mode == "dense":
            return dense

        keyword = self._keyword_index.scores(self._search_terms(query))
        scores = _standardise(keyword) + _standardise(dense)
        prior_weight = min(1, scores.max() / _CLEAR_MATCH)
        priors = self._boosts_for_names(query)
        if self._turns:
            scores = self._spread_to_neighbours(scores)
            priors = priors + self._length_priors
        with_priors: Array = scores + priors * prior_weight

        if mode == "hybrid":
            return with_priors
        return np.where(keyword > 0, with_priors, -np.inf)

    def top(self, scores: Array, count: int) -> list[int]:
        """Return the positions of the best entries that match, best first, and without duplicates."""
        chosen: dict[Hashable, int] = {}
        for position in map(int, np.argsort(-scores, kind="stable")):
            if len(chosen) == count or scores[position] == -np.inf:
                break
            chosen.setdefault(self._duplicate_key(position), position)
        return list(chosen.values())

    def _duplicate_key(self, position: int) -> Hashable:
        """Return a key that the pieces of one event share, and so do the repeats of a subject's system prompt."""
        if not self._turns:
            return position
        entry = self.entries[position]
        if entry.latest.speaker == "system":
            return entry.label.subject, entry.text
        return entry.latest.seq

    def _dense_scores(self, vector: Array | None) -> Array:
        if vector is None:
            return np.zeros(len(self.entries))
        return self._vectors @ vector

    def _search_terms(self, query: str) -> set[str]:
        """Return the query's terms. A speaker's name says whose turns are meant, so it is a term only if alone."""
        terms = set(stems(query))
        other_than_names = set(terms)
        for speaker in self._positions_by_speaker:
            other_than_names.difference_update(stems(speaker))
        return other_than_names or terms

    def _boosts_for_names(self, query: str) -> Array:
        """Return a boost for what was said by a speaker, or in a month, that the query names."""
        boosts = np.zeros(len(self.entries), np.float32)
        query_words = words(query)

        spaced_query = f" {' '.join(query_words)} "
        for speaker, positions in self._positions_by_speaker.items():
            if f" {speaker} " in spaced_query:
                boosts[positions] += _NAMED_SPEAKER_BOOST

        named_months = set(query_words).intersection(_MONTH_NAMES)
        if " May" not in query:  # In lower case, or as the first word, it is likelier to be the verb.
            named_months.discard("may")
        named_years = {word for word in query_words if len(word) == 4 and word.isdigit()}
        for month, positions in self._positions_by_month.items():
            if month.name in named_months and (month.year in named_years or not named_years):
                boosts[positions] += _NAMED_MONTH_BOOST
        return boosts

    def _spread_to_neighbours(self, scores: Array) -> Array:
        """Add to each turn's score a part of those of the turns near it, and of the best in its history."""
        order, histories = self._grouped_by_history
        own = np.maximum(scores[order], 0)

        from_neighbours = np.zeros_like(own)
        parts = zip(_TO_LATER_TURNS, _TO_EARLIER_TURNS, strict=True)
        for distance, (to_later, to_earlier) in enumerate(parts, start=1):
            earlier = slice(None, -distance)
            later = slice(distance, None)
            same_history = histories[earlier] == histories[later]
            from_neighbours[later] += np.where(same_history, to_later * own[earlier], 0)
            from_neighbours[earlier] += np.where(same_history, to_earlier * own[later], 0)

        best_by_history = np.zeros(int(histories.max()) + 1, np.float32)
        np.maximum.at(best_by_history, histories, own)

        spread = scores.copy()
        spread[order] += from_neighbours + _TO_WHOLE_HISTORY * best_by_history[histories]
        return spread

    @cached_property
    def _vectors(self) -> Array:
        joined = b"".join(entry.vector for entry in self.entries)
        return np.frombuffer(joined, "<f4").reshape(len(self.entries), -1)

    @cached_property
    def _keyword_index(self) -> _KeywordIndex:
        return _KeywordIndex([entry.text for entry in self.entries])

    @cached_property
    def _length_priors(self) -> Array:
        fullness = [min(len(entry.text) + 1, _FULL_TURN) / _FULL_TURN for entry in self.entries]
        return _LENGTH_WEIGHT * np.log(fullness)

    @cached_property
    def _positions_by_speaker(self) -> dict[str, list[int]]:
        """The entries of each speaker who seems to be a person, and not a role or a tool."""
        by_speaker = defaultdict(list)
        for position, entry in enumerate(self.entries):
            speaker = entry.latest.speaker
            if speaker not in _ROLES and "_" not in speaker:
                by_speaker[" ".join(words(speaker))].append(position)
        return by_speaker

    @cached_property
    def _positions_by_month(self) -> dict[_Month, list[int]]:
        by_number = defaultdict(list)
        for position, entry in enumerate(self.entries):
            if entry.latest.dated:
                moment = datetime.fromtimestamp(entry.latest.time, UTC)
                by_number[moment.year, moment.month].append(position)
        return {_Month(_MONTH_NAMES[month - 1], str(year)): positions for (year, month), positions in by_number.items()}

    @cached_property
    def _grouped_by_history(self) -> tuple[Array, Array]:
        """The entries' positions, with each history's together, and the number of the history at each of those."""
        numbers: dict[Hashable, int] = {}
        histories = np.array([numbers.setdefault(entry.label, len(numbers)) for entry in self.entries])
        order = np.argsort(histories, kind="stable")
        return order, histories[order]


def _standardise(scores: Array) -> Array:
    deviation = float(scores.std()) + 1e-9  # All the scores may be equal.
    return (scores - float(scores.mean())) / deviation
