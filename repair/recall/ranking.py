"""Rank entries for a query: BM25 and dense scores fused, shared with neighbouring turns. No I/O."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.text.words import stems, words

VERSION = 1  # raise it whenever the same entries would be ranked differently
Array = NDArray[Any]
Mode = Literal["hybrid", "dense", "keyword"]
_K1, _B = 1.2, 0.5
# The share of a turn's score that goes to the turns after it, which answer it, and to those before.
_TO_LATER, _TO_EARLIER = (0.4, 0.2), (0.2, 0.1)
_HISTORY = 0.3  # the share of a history's best score that goes to all its turns
# Priors, in standard deviations. Among few entries no match stands out as far as _CLEAR_MATCH, so they shrink with it.
_NAMED_SPEAKER, _NAMED_MONTH, _SUBSTANCE, _CLEAR_MATCH = 3.0, 4.0, 0.9, 8.0
_FULL_TURN = 300  # characters; up to here, a longer turn is likelier to hold an answer
_ROLES = {"user", "assistant", "system", "tool"}


class Ranker:
    def __init__(self, entries: Sequence[Entry], *, turns: bool):
        """`turns`: the entries are a conversation's turns, in order, so that each says something of its neighbours."""
        self.entries, self._turns = entries, turns

    def scores(self, query: str, vector: Array | None, mode: Mode) -> Array:
        """Minus infinity for an entry that does not match at all."""
        dense = np.zeros(len(self.entries)) if vector is None else self._vectors @ vector
        if mode == "dense":
            return dense
        keyword = self._bm25(query)
        fused = _standardised(keyword) + _standardised(dense)
        priors = self._named(query) + (self._substance if self._turns else 0)
        scores = (self._with_neighbours(fused) if self._turns else fused) + priors * min(1, fused.max() / _CLEAR_MATCH)
        return scores if mode == "hybrid" else np.where(keyword > 0, scores, -np.inf)

    def top(self, scores: Array, count: int) -> list[int]:
        """The best entries: one piece of each event, and a repeated system prompt once."""
        chosen: dict[object, int] = {}
        for at in map(int, np.argsort(-scores, kind="stable")):
            if len(chosen) == count or scores[at] == -np.inf:
                break
            entry = self.entries[at]
            same = (entry.label.subject, entry.text) if entry.latest.speaker == "system" else entry.latest.seq
            chosen.setdefault(same if self._turns else at, at)
        return list(chosen.values())

    @cached_property
    def _vectors(self) -> Array:
        return np.frombuffer(b"".join(entry.vector for entry in self.entries), "<f4").reshape(len(self.entries), -1)

    @cached_property
    def _substance(self) -> Array:
        return _SUBSTANCE * np.log([min(len(entry.text) + 1, _FULL_TURN) / _FULL_TURN for entry in self.entries])

    @cached_property
    def _postings(self) -> tuple[dict[str, list[tuple[int, int]]], Array]:
        postings, lengths = defaultdict(list), []
        for at, entry in enumerate(self.entries):
            terms = stems(entry.text)
            lengths.append(len(terms))
            for term, count in Counter(terms).items():
                postings[term].append((at, count))
        relative = np.array(lengths, np.float32) / max(1.0, sum(lengths) / len(lengths))
        return postings, _K1 * (1 - _B + _B * relative)

    def _bm25(self, query: str) -> Array:
        postings, norms = self._postings
        scores = np.zeros(len(self.entries), np.float32)
        terms = set(stems(query))
        # Naming a speaker says whose turns are meant, not that the name is in them.
        for term in sorted(terms - {each for name in self._speakers for each in stems(name)} or terms):
            if term in postings:
                at, counts = np.array(postings[term]).T
                rarity = math.log(1 + (len(scores) - len(at) + 0.5) / (len(at) + 0.5))
                scores[at] += rarity * counts * (_K1 + 1) / (counts + norms[at])
        return scores

    @cached_property
    def _speakers(self) -> dict[str, list[int]]:
        named = defaultdict(list)
        for at, entry in enumerate(self.entries):
            if entry.latest.speaker not in _ROLES and "_" not in entry.latest.speaker:
                named[" ".join(words(entry.latest.speaker))].append(at)
        return named

    @cached_property
    def _months(self) -> dict[tuple[str, str], list[int]]:
        months = defaultdict(list)
        for at, entry in enumerate(self.entries):
            if entry.latest.dated:
                moment = datetime.fromtimestamp(entry.latest.time, UTC)
                months[_MONTH_NAMES[moment.month - 1], str(moment.year)].append(at)
        return months

    def _named(self, query: str) -> Array:
        """A boost for what was said by a speaker, or in a month, that the query names."""
        boost = np.zeros(len(self.entries), np.float32)
        said = words(query)
        for name, members in self._speakers.items():
            boost[members] += _NAMED_SPEAKER * (f" {name} " in f" {' '.join(said)} ")
        years = {word for word in said if len(word) == 4 and word.isdigit()}
        for (month, year), members in self._months.items():
            named = month in said and (month != "may" or " May" in query)
            boost[members] += _NAMED_MONTH * (named and (year in years or not years))
        return boost

    @cached_property
    def _order(self) -> tuple[Array, Array]:
        """The entries by history, and the number of each one's history."""
        numbers: dict[object, int] = {}
        histories = np.array([numbers.setdefault(entry.label, len(numbers)) for entry in self.entries])
        order = np.argsort(histories, kind="stable")
        return order, histories[order]

    def _with_neighbours(self, scores: Array) -> Array:
        order, histories = self._order
        own = np.maximum(scores[order], 0)
        shared = np.zeros_like(own)
        for distance, (later, earlier) in enumerate(zip(_TO_LATER, _TO_EARLIER, strict=True), 1):
            together = histories[distance:] == histories[:-distance]
            shared[distance:] += later * own[:-distance] * together
            shared[:-distance] += earlier * own[distance:] * together
        best = np.zeros(int(histories.max()) + 1, np.float32)
        np.maximum.at(best, histories, own)
        result = scores.copy()
        result[order] += shared + _HISTORY * best[histories]
        return result


_MONTH_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905


def _standardised(scores: Array) -> Array:
    return (scores - float(scores.mean())) / (float(scores.std()) + 1e-9)
