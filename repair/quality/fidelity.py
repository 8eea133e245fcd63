"""Fidelity: the share of an adopted store's own items that a rebuild from source gives back. No I/O, and no judge.

An item counts as given back if both of these hold for its subject:
1. What the rebuild made of one single event has more than half of the item's words. Rare words weigh more.
2. Each of the item's names, codes, numbers and amounts is somewhere in the rebuild. A wrong value is no paraphrase.

benchmarks/fidelity.py measures how well that tells supported items from others.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from sourcekeep.repair.quality import gates
from sourcekeep.repair.quality.gates import Gate
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.text.values import find_values
from sourcekeep.repair.text.words import STOP_WORDS, stems, words

ANYONE = b""  # the subject of an item that names none, and so may have come from anybody's events
_ENOUGH = 0.5  # of an item's words, by weight
_ROUNDING = 1e-9
_EXACT_KINDS = ("code", "email", "url", "phone", "amount", "number", "name")  # A date may have been worked out.
_YEAR = re.compile(r"(?:19|20)\d\d")
_FILLER = STOP_WORDS | {"user"}  # as in "User lives in Leiden", which many memory libraries write
_NO_FILLER = frozenset[str]()


class AdoptedItem(NamedTuple):
    """An item that a rebuild should give back."""

    subject: bytes  # a keyed hash, or ANYONE
    text: str
    id: str = ""


class _ExactValue(NamedTuple):
    key: str
    words: list[str]


@dataclass(eq=False)
class _Sought:
    """What a rebuild must have for one item to count as given back."""

    weights: dict[str, float]  # by stem; they add up to one
    values: list[_ExactValue]
    matched: bool  # whether the items of one event have had enough of its words


class Comparison:
    """Compares an adopted store's items with a rebuild. It takes the rebuild piece by piece, and keeps none of it."""

    def __init__(self, items: Iterable[AdoptedItem]):
        self._items: dict[bytes, list[AdoptedItem]] = defaultdict(list)  # by subject
        for item in items:
            self._items[item.subject].append(item)

        self._by_subject = {
            subject: _SubjectsItems([item.text for item in theirs]) for subject, theirs in self._items.items()
        }

    def add(self, subject: bytes, rebuilt: Iterable[Entry]) -> None:
        """Take in the entries that were rebuilt from one of the subject's segments."""
        candidates = [self._by_subject[owner] for owner in (subject, ANYONE) if owner in self._by_subject]
        entries_by_event = defaultdict(list)
        for entry in rebuilt:
            entries_by_event[entry.latest.seq].append(entry)

        for entries in entries_by_event.values():
            first = entries[0]
            names = f"{first.label.subject} {first.latest.speaker}"
            for items in candidates:
                items.match("\n".join(map(_text, entries)), names)

    def gate(self, threshold: float) -> Gate:
        """Check the share of the items that has been given back. With no item to give back, nothing was lost."""
        total = sum(map(len, self._items.values()))
        if not total:
            return Gate("fidelity", value=None, threshold=threshold, passed=True, of=0)
        return gates.at_least("fidelity", total - len(self.missed()), total, threshold)

    def missed(self) -> list[AdoptedItem]:
        """Return the items that have not been given back."""
        missed = []
        for subject, theirs in self._items.items():
            given_back = self._by_subject[subject].given_back()
            missed += [item for item, is_back in zip(theirs, given_back, strict=True) if not is_back]
        return missed


class _SubjectsItems:
    """One subject's items, and how much of each the rebuild has given back so far."""

    def __init__(self, texts: list[str]):
        stems_by_text = list(map(_telling_stems, texts))
        texts_with_stem = Counter[str]()
        for own_stems in stems_by_text:
            texts_with_stem.update(own_stems)
        rarity = {stem: math.log(1 + len(texts) / count) for stem, count in texts_with_stem.items()}

        self.sought: list[_Sought] = []
        self._unmatched: dict[str, set[_Sought]] = defaultdict(set)  # by stem
        self._unseen: set[str] = set()  # the keys and words of exact values that the rebuild has not had yet
        for text, own_stems in zip(texts, stems_by_text, strict=True):
            total = sum(rarity[stem] for stem in own_stems)
            weights = {stem: rarity[stem] / total for stem in own_stems}
            item = _Sought(weights, _exact_values(text), matched=not own_stems)
            self.sought.append(item)
            for stem in own_stems:
                self._unmatched[stem].add(item)
            for value in item.values:
                self._unseen.update([value.key], value.words)

    def match(self, text: str, names: str) -> None:
        """Take in what was rebuilt from one event.

        `names` are those of its subject and its speaker. That an item has them too counts neither way.
        """
        if self._unseen:
            value_keys = (value.key for value in find_values(text))
            self._unseen.difference_update(words(text), words(names), value_keys)

        neutral = set(stems(names))
        weight_present: dict[_Sought, float] = defaultdict(float)
        for stem in set(stems(text, _NO_FILLER)) - neutral:
            for item in self._unmatched.get(stem, ()):
                weight_present[item] += item.weights[stem]

        for item, weight in weight_present.items():
            neutral_weight = sum(item.weights.get(stem, 0) for stem in neutral)
            if weight > _ENOUGH * (1 - neutral_weight) + _ROUNDING:
                item.matched = True
                for stem in item.weights:
                    self._unmatched[stem].remove(item)

    def given_back(self) -> list[bool]:
        """Return, for each item, whether it has been matched and has had all its exact values seen."""
        return [item.matched and all(map(self._was_seen, item.values)) for item in self.sought]

    def _was_seen(self, value: _ExactValue) -> bool:
        return value.key not in self._unseen or self._unseen.isdisjoint(value.words)


def _text(entry: Entry) -> str:
    if entry.item.fact:
        return " ".join(entry.item.fact).replace("_", " ")
    return entry.text


def _telling_stems(text: str) -> set[str]:
    """Return the stems of an item's words without the filler, unless it has nothing else."""
    return set(stems(text, _FILLER) or stems(text, _NO_FILLER))


def _exact_values(text: str) -> list[_ExactValue]:
    exact = []
    for value in find_values(text):
        if value.kind not in _EXACT_KINDS or _YEAR.fullmatch(value.key):
            continue
        if value.kind == "name" and value.start == 0:
            continue  # A name that opens an item is mostly its subject's, who calls themselves "I".
        exact.append(_ExactValue(value.key, words(text[value.start : value.end])))
    return exact
