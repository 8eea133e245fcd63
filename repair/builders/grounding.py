"""Check a writer's notes against the passages that it was shown: what it kept, and what it made up."""

from collections.abc import Sequence

import regex

from sourcekeep.repair.builders.analysis import FILLER_WORDS, FRAMING_STEMS, MAX_ANCHORS, Fact, Source, Text
from sourcekeep.repair.text.values import Contents, Value
from sourcekeep.repair.text.words import stem, stems, words

# What something is said to be, or where: the words after "is", "prefers", "in" and the like.
_COMPLEMENT = regex.compile(
    r"(?i)(?:\b(?:is|are|was|were|to|in|at|on|as|for|prefers?|likes?|called|named)\s|[:=])\s*([^.,;:!?]+)"
)


def keeps_fact(note: Text, fact: Fact) -> bool:
    """Return whether the note has the fact's value and its anchors. Of a full set of anchors, it may lack one."""
    if not note.has(fact.value):
        return False
    missing_anchors = len(fact.anchors - note.stems)
    return missing_anchors <= len(fact.anchors) // MAX_ANCHORS


def supporting_sources(note: Text, shown: Sequence[Source]) -> list[Source]:
    """Return the passages that bear the note out, in the order shown.

    The list is empty if the note invents words, has a value that the passages lack, or puts one to the wrong thing.
    """
    if _invents_words(note, shown):
        return []

    supporting: list[Source] = []
    for value in note.values:
        candidates = [source for source in shown if source.has(value) or _names_participant(source, value)]
        if not candidates:
            return []
        anchors = set(note.anchors_of(value))
        origin = max(candidates, key=lambda source: len(anchors & source.context_stems))
        if _is_misplaced(value, note, anchors, origin=origin, shown=shown):
            return []
        if origin.has(value):
            supporting.append(origin)
    if supporting:
        return [source for source in shown if source in supporting]

    # The note has no value to trace, so it rests on the passage with which it shares the most words.
    closest = max(shown, key=lambda source: len(note.stems & source.stems))
    if (note.stems - FRAMING_STEMS) & closest.stems:
        return [closest]
    return []


def _invents_words(note: Text, shown: Sequence[Source]) -> bool:
    """Return whether the note has more words of its own than a paraphrase needs.

    A paraphrase may bring a few, but not as its first or last word, and not as what something is said to be.
    """
    new_stems = note.stems_outside(note.contents.values) - FRAMING_STEMS
    for source in shown:
        new_stems -= source.context_stems
    if len(new_stems) > len(note.stems) / 3:
        return True

    note_words = words(note.text)
    outer_words = note_words[:1] + note_words[-1:]
    essential_stems = set(map(stem, outer_words))
    for complement in _COMPLEMENT.finditer(note.text, overlapped=True):
        essential_stems.update(stems(complement[1], FILLER_WORDS)[:2])
    return not new_stems.isdisjoint(essential_stems)


def _names_participant(source: Source, value: Value) -> bool:
    """Return whether the value names the passage's speaker, a role, or someone whom its lead names."""
    event = source.passage.event
    participants = {*words(event.name or ""), event.role, "user", "customer", "assistant"}
    if participants.issuperset(value.key.split()):
        return True
    lead = source.passage.lead
    if lead is None or value.kind != "name":
        return False
    return Contents(lead.line).has(value)


def _is_misplaced(value: Value, note: Text, anchors: set[str], *, origin: Source, shown: Sequence[Source]) -> bool:
    """Return whether `anchors`, the stems around a value in the note, fit another value of its kind better.

    `origin` is the passage that the value most likely came from.
    """
    if value.kind in ("name", "day", "stated") and len(note.values) > 1:
        return False  # It may be what the note is about.

    fits = []
    rivals = []
    for source in shown:
        for fact in source.facts:
            if fact.value.key == value.key:
                if note.has(fact.value):
                    fits.append(len(anchors & fact.anchors))
            elif fact.value.kind == value.kind:
                rivals.append(fact)
    best_fit = max(fits, default=len(anchors & origin.context_stems))

    for rival in rivals:
        fits_rival_better = len(anchors & rival.anchors) > best_fit
        if fits_rival_better and origin.stems.isdisjoint(anchors - rival.anchors):
            return True
    return False
