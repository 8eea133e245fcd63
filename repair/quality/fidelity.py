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

from sourcekeep.repair.quality import gates
from sourcekeep.repair.quality.gates import Gate
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.text.values import Value, find_values
from sourcekeep.repair.text.words import STOP_WORDS, stems, words

ANYONE = b""  # the subject of an item that names none, and so may have come from anybody's events
_ENOUGH = 0.5  # of an item's words, by weight
_ROUNDING = 1e-9
_EXACT_KINDS = ("code", "email", "url", "phone", "amount", "number", "name")  # a date may have been worked out
_YEAR = re.compile(r"(?:19|20)\d\d")
_FILLER = STOP_WORDS | {"user"}  # as in "User lives in Leiden", which many memory libraries write


@dataclass(eq=False)
class _Item:
    weights: dict[str, float]  # by stem; they add up to one
    values: list[tuple[str, list[str]]]  # each value's key, and its words
    matched: bool = False


class Comparison:
    """Takes in a rebuild piece by piece, and keeps none of it."""

    def __init__(self, items: Iterable[tuple[bytes, str]]):
        """Each item is given as the keyed hash of its subject, and its text."""
        texts = defaultdict(list)
        for subject, text in items:
            texts[subject].append(text)
        self._groups = {subject: _Group(own) for subject, own in texts.items()}

    def add(self, subject: bytes, rebuilt: Iterable[Entry]) -> None:
        """`rebuilt` are the entries of one of the subject's segments."""
        groups = [self._groups[each] for each in (subject, ANYONE) if each in self._groups]
        by_event = defaultdict(list)
        for entry in rebuilt:
            by_event[entry.latest.seq].append(entry)
        for entries in by_event.values():
            names = f"{entries[0].label.subject} {entries[0].latest.speaker}"
            for group in groups:
                group.add("\n".join(map(_text, entries)), names)

    def gate(self, threshold: float) -> Gate:
        """With no item to give back, nothing was lost."""
        found = [given_back for group in self._groups.values() for given_back in group.outcomes()]
        if not found:
            return Gate("fidelity", None, threshold, True, 0)
        return gates.at_least("fidelity", sum(found), len(found), threshold)


class _Group:
    """One subject's items."""

    def __init__(self, texts: list[str]):
        terms = [set(stems(text, _FILLER) or stems(text, frozenset())) for text in texts]
        counts = Counter(term for own in terms for term in own)
        rarity = {term: math.log(1 + len(texts) / count) for term, count in counts.items()}

        self._items: list[_Item] = []
        self._waiting: dict[str, set[_Item]] = defaultdict(set)  # by stem, the items that nothing has matched yet
        for text, own in zip(texts, terms, strict=True):
            total = sum(rarity[term] for term in own)
            values = [(value.key, words(text[value.start : value.end])) for value in _exact_values(text)]
            self._items.append(item := _Item({term: rarity[term] / total for term in own}, values, matched=not own))
            for term in own:
                self._waiting[term].add(item)
        self._unseen = {each for item in self._items for key, parts in item.values for each in (key, *parts)}

    def add(self, text: str, names: str) -> None:
        """`names` are those of the subject and the speaker. That an item has them too counts neither way."""
        if self._unseen:
            self._unseen.difference_update(words(text), words(names), (value.key for value in find_values(text)))
        neutral = set(stems(names))
        shares: dict[_Item, float] = defaultdict(float)
        for term in set(stems(text, frozenset())) - neutral:
            for item in self._waiting.get(term, ()):
                shares[item] += item.weights[term]

        for item, share in shares.items():
            if share > _ENOUGH * (1 - sum(item.weights.get(term, 0) for term in neutral)) + _ROUNDING:
                item.matched = True
                for term in item.weights:
                    self._waiting[term].remove(item)

    def outcomes(self) -> list[bool]:
        return [item.matched and all(self._was_seen(*value) for value in item.values) for item in self._items]

    def _was_seen(self, key: str, parts: list[str]) -> bool:
        return key not in self._unseen or self._unseen.isdisjoint(parts)


def _text(entry: Entry) -> str:
    return " ".join(entry.item.fact).replace("_", " ") if entry.item.fact else entry.text


def _exact_values(text: str) -> list[Value]:
    """A name that opens an item is mostly its subject's, who calls themselves "I"."""
    exact = (value for value in find_values(text) if value.kind in _EXACT_KINDS and not _YEAR.fullmatch(value.key))
    return [value for value in exact if value.kind != "name" or value.start > 0]
