"""Score texts by BM25, each alone or together with those around it. No I/O."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sourcekeep.repair.text.search_terms import search_terms

Array = NDArray[Any]

_K1 = 1.2
_B = 0.5


class KeywordIndex:
    """An inverted index of some texts. There must be at least one."""

    def __init__(self, texts: list[str]):
        postings = defaultdict(list)  # by term: each text's position, and how often it has the term
        lengths = []
        for position, text in enumerate(texts):
            terms = search_terms(text)
            lengths.append(len(terms))
            for term, count in Counter(terms).items():
                postings[term].append((position, count))
        self._postings = postings
        self._lengths = np.array(lengths, np.float32)

    def scores(self, terms: set[str], widen: Callable[[Array], Array] = np.asarray) -> Array:
        """Return a score for each text. `widen` may add to each text's count those of the texts to be read with it."""
        lengths = widen(self._lengths)
        length_norms = _K1 * (1 - _B + _B * lengths / max(1.0, float(lengths.mean())))

        scores = np.zeros_like(self._lengths)
        for term in sorted(terms & self._postings.keys()):  # A sum of floats depends on its order.
            counts = widen(self._counts(term))
            matching = np.count_nonzero(counts)
            rarity = math.log(1 + (len(counts) - matching + 0.5) / (matching + 0.5))
            scores += rarity * counts * (_K1 + 1) / (counts + length_norms)
        return scores

    def _counts(self, term: str) -> Array:
        positions, occurrences = np.array(self._postings[term]).T
        counts = np.zeros_like(self._lengths)
        counts[positions] = occurrences
        return counts
