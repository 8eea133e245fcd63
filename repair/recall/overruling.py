"""Find the items that item corrections overrule, whichever writer worded them.

An item is overruled if it has the wording that a person changed, and was said before they did. An item in other words
is overruled if it came from the same events, and has the words that set the changed item apart from its neighbours.
If such an item also says what a neighbour said, that part of it stays.
"""

import re
from collections import defaultdict
from dataclasses import replace

from sourcekeep.ledger.keys.keyring import Keyring
from sourcekeep.repair.builders.items import CORRECTED
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.item_corrections import ItemCorrection, Traces
from sourcekeep.repair.text.sentences import CLAUSE, SENTENCE, join_clauses
from sourcekeep.repair.text.words import STOP_WORDS, stems
from sourcekeep.results import Source

_HASH_BYTES = 6
_DIGIT = re.compile(r"\d")
_ANY_SPEAKER = STOP_WORDS | {"user", "assistant"}


class Tracer:
    """Hashes the wordings and the words of one subject's items."""

    def __init__(self, keys: Keyring, subject: str):
        self._keys = keys
        self._subject = subject
        self._name = set(stems(subject))

    def traces(self, old_text: str, new_text: str, neighbours: list[str]) -> Traces:
        """Return the traces of an item that a person changed. `neighbours` are its events' other items."""
        words = self._words(old_text)
        neighbours_words = self._words("\n".join(neighbours))
        own_words = (words - neighbours_words) or words
        return Traces(
            wording=self.wording(old_text),
            words=words,
            telling_words=(own_words - self._words(new_text)) or own_words,
            neighbours=frozenset(map(self.wording, neighbours)),
            neighbours_words=neighbours_words - words,
        )

    def wording(self, text: str) -> str:
        """Return the hash of a text, whatever its case and spacing."""
        return self._hash(" ".join(text.casefold().split()))

    def shares_a_word(self, text: str, traces: Traces) -> bool:
        """Return whether a text has any word of the item."""
        return not traces.words.isdisjoint(self._words(text))

    def says(self, text: str, traces: Traces) -> bool:
        """Return whether a text says what the item did, rather than what its neighbours did."""
        words = self._words(text)
        telling = words & traces.telling_words
        if not telling or len(words & traces.neighbours_words) >= len(words & traces.words):
            return False
        numbers = {self._hash(stem) for stem in stems(text) if _DIGIT.search(stem)}
        has_its_number = not telling.isdisjoint(numbers)
        has_half_of_it = 2 * len(telling) >= len(traces.telling_words)
        is_part_of_it = 2 * len(words & traces.words) > len(words)
        return has_its_number or has_half_of_it or is_part_of_it

    def without(self, text: str, traces: Traces) -> str:
        """Return a text without the sentences that say what the item did, but for their clauses on its neighbours."""
        rest = ""
        for sentence in SENTENCE.findall(text):
            clauses = CLAUSE.findall(sentence)
            if not any(self.says(part, traces) for part in [sentence, *clauses]):
                rest += sentence
            elif kept := [clause for clause in clauses if self._is_of_a_neighbour(clause, traces)]:
                rest += join_clauses(kept)
        return text if rest == text else rest.strip()

    def _is_of_a_neighbour(self, clause: str, traces: Traces) -> bool:
        return not self.says(clause, traces) and not traces.neighbours_words.isdisjoint(self._words(clause))

    def _words(self, text: str) -> frozenset[str]:
        return frozenset(map(self._hash, set(stems(text, _ANY_SPEAKER)) - self._name))

    def _hash(self, text: str) -> str:
        return self._keys.hash("trace", self._subject, text)[:_HASH_BYTES].hex()


def mark_overruled(keys: Keyring, entries: list[Entry]) -> None:
    """Mark those of one subject's entries that are overruled, and shorten those that are only in part."""
    corrections = next((entry.corrections for entry in entries if entry.corrections), None)
    if not corrections:
        return
    tracer = Tracer(keys, entries[0].label.subject)
    own_notes = {entry.latest.seq: entry for entry in entries if entry.item.origin == CORRECTED}

    by_wording = defaultdict(list)
    by_source = defaultdict(list)
    for entry in entries:
        by_wording[tracer.wording(entry.text)].append(entry)
        for source in entry.sources:
            by_source[source].append(entry)

    for correction in corrections:
        traces = correction.change.replaces
        if traces is None:
            continue
        sources = [Source(*correction.label, event_id) for event_id in correction.change.sources]
        reached = [entry for source in sources for entry in by_source[source]]
        reached += [entry for entry in by_wording[traces.wording] if _was_said_before(entry, correction)]

        own_note = own_notes.get(correction.event.seq)
        for entry in dict.fromkeys(reached):
            _overrule(tracer, entry, traces)
            if entry.overruled and own_note and _is_the_item(tracer, entry, own_note, traces):
                # Whatever would have superseded the item now supersedes the person's note.
                own_note.item = replace(own_note.item, topic=entry.item.topic, stated=entry.item.stated)


def _was_said_before(entry: Entry, correction: ItemCorrection) -> bool:
    """Return whether an item was said before a correction. A person's own note goes only if it is named."""
    if entry.item.origin == CORRECTED:
        return False
    return entry.latest.seq < correction.event.seq or entry.latest.time < correction.event.time


def _overrule(tracer: Tracer, entry: Entry, traces: Traces) -> None:
    wording = tracer.wording(entry.text)
    if wording == traces.wording:
        entry.overruled = True
    elif entry.overruled or wording in traces.neighbours:
        return
    elif entry.fact:
        entry.overruled = tracer.says(entry.text, traces)
    elif rest := tracer.without(entry.text, traces):
        entry.text = rest
    else:
        entry.overruled = True


def _is_the_item(tracer: Tracer, overruled: Entry, own_note: Entry, traces: Traces) -> bool:
    """Return whether a person's note is a new form of an overruled entry, and not about something else."""
    is_neighbour = tracer.wording(overruled.text) in traces.neighbours
    return (
        not is_neighbour
        and tracer.shares_a_word(overruled.text, traces)
        and tracer.shares_a_word(own_note.text, traces)
    )
