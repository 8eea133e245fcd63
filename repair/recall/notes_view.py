"""One subject's notes as a reader gets them: repeats merged, older values superseded, and fitted to the size cap."""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import islice

from sourcekeep.repair.builders.analysis import CHANGE, Text
from sourcekeep.repair.builders.items import CORRECTED, ENDING, Item
from sourcekeep.repair.builders.kg_schema import default_schema
from sourcekeep.repair.builders.kg_stance import affirmative
from sourcekeep.repair.builders.topics import adds_one_more, moves_a_date, names_a_choice
from sourcekeep.repair.recall.graph_view import Graph
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.text.words import stems

# A note's weight is its claim to room under the size cap.
_FACT_WEIGHT = 1  # Any note that weighs more states a fact.
_SUPERSEDED_WEIGHT = 0.75  # above small talk, below any fact
_NOT_NEWEST_PENALTY = 0.05  # for a note that a later one on its topic has perhaps superseded
_RECENT_TOPICS = 200  # A change looks no further back for what it may mean, or merging would take quadratic time.
_JOINS_STATEMENTS = re.compile(r";| (?:and|but) |, (?=I |my |we |which |where )")
_MAKE_NO_DIFFERENCE = frozenset(["a", "an", "the", "still", "now"])


def merge(entries: list[Entry]) -> list[Entry]:
    """Return one subject's distinct notes, each with its status. `entries` must be oldest first."""
    notes = _merge_repeats(entries)
    _supersede_changed_values(notes)
    _supersede_ended_statements(notes)
    _supersede_closed_facts(notes)
    return _merge_into_own_notes(notes)


def choose_fitting(notes: list[Entry], max_bytes: int) -> set[Entry]:
    """Return the notes to keep within `max_bytes`. Small talk and superseded values are the first to go."""
    newest_by_topic = {note.item.topic: note for note in notes}

    def priority(note: Entry) -> tuple[float, int, int]:
        """Put the weightiest first, then the shortest, then the newest."""
        weight = _current_weight(note, newest_by_topic)
        return -weight, size(note), -note.latest.seq

    fitting = set()
    room = max_bytes
    for note in sorted(notes, key=priority):
        note_size = size(note)
        if note_size <= room:
            room -= note_size
            fitting.add(note)
    return fitting


def size(note: Entry) -> int:
    """Return the bytes that a note takes under the size cap, with its line break."""
    return len(note.text.encode()) + 1


def states_current_fact(note: Entry) -> bool:
    """Return whether a note is neither small talk nor superseded."""
    return note.item.weight > _FACT_WEIGHT and note.status == "current"


def _merge_repeats(entries: list[Entry]) -> list[Entry]:
    """Merge notes that differ only in case and spacing. A repeated note takes the place of its latest mention.

    What a person wrote or overruled is kept apart, so that it does not change which notes supersede which.
    """
    notes: dict[tuple[str, bool, bool], Entry] = {}
    for entry in entries:
        if not entry.text:  # An imported record may be a bare vector.
            continue
        wording = _wording(entry), entry.overruled, entry.item.origin == CORRECTED
        earlier = notes.pop(wording, None)
        if earlier is None:
            notes[wording] = entry
            continue
        earlier.absorb(entry)
        earlier.item = entry.item
        earlier.status = entry.status
        earlier.valid_to = entry.valid_to
        notes[wording] = earlier
    return list(notes.values())


def _merge_into_own_notes(notes: list[Entry]) -> list[Entry]:
    """Merge each note into a person's own that says the same and has the same status, if there is one."""
    own_notes = {(_wording(note), note.overruled, note.status): note for note in notes if note.item.origin == CORRECTED}
    if not own_notes:
        return notes
    merged = []
    for note in notes:
        own_note = own_notes.get((_wording(note), note.overruled, note.status), note)
        if own_note is note:
            merged.append(note)
        else:
            own_note.absorb(note)
    return merged


def _wording(note: Entry) -> str:
    return " ".join(note.text.casefold().split())


def _supersede_closed_facts(notes: list[Entry]) -> None:
    """Supersede each note of which a graph would have closed every fact, unless the note says more than those."""
    facts_by_note: dict[Entry, list[Entry]] = defaultdict(list)
    for note in notes:
        for subject, predicate, value, topic in note.item.stated:
            item = Item("extracted", note.item.sources, fact=(subject, predicate, value), topic=topic)
            facts_by_note[note].append(Entry(item, note.label, "", note.orphan))
    if not facts_by_note:
        return
    graph = Graph([fact for facts in facts_by_note.values() for fact in facts], default_schema())

    for note, facts in facts_by_note.items():
        ends = [graph.first_mention(fact).valid_to for fact in facts]
        says_more = len(_JOINS_STATEMENTS.split(note.text)) > len(facts)
        if note.status == "current" and None not in ends and not says_more:
            note.status = "superseded"
            note.valid_to = max(filter(None, ends), default=None)


def _supersede_ended_statements(notes: list[Entry]) -> None:
    """Let "I no longer take metformin" supersede the same speaker's "I take metformin", and the other way round."""
    speakers = {note.latest.speaker for note in notes if note.item.topic == ENDING}
    latest: dict[tuple[str, ...], Entry] = {}  # by speaker and wording
    for note in notes:
        if note.latest.speaker not in speakers or "?" in note.text:
            continue
        is_ending = note.item.topic == ENDING
        wording = affirmative(note.text) if is_ending else note.text
        key = (note.latest.speaker, *stems(wording, _MAKE_NO_DIFFERENCE))
        older = latest.get(key)
        if older and older.status == "current" and is_ending != (older.item.topic == ENDING):
            older.status = "superseded"
            older.valid_to = note.latest.time
        latest[key] = note


def _supersede_changed_values(notes: list[Entry]) -> None:
    """Let a note supersede those on its topic if it speaks of a change, or gives another deadline or owner.

    Any other second value may be a second thing.
    """
    standing: dict[str, list[Entry]] = {}  # by topic
    for note in notes:
        topic = note.item.topic
        if topic in ("", ENDING):
            continue
        changed_topic = _changed_topic(note, standing)
        if changed_topic in standing:
            earlier = standing.pop(changed_topic)
            topic = max(topic, changed_topic, key=len)  # "The deadline" goes on standing for "the report's deadline".
            standing.setdefault(topic, []).extend(older for older in earlier if not _supersede(older, note))
        standing.setdefault(topic, []).append(note)


def _changed_topic(note: Entry, standing: dict[str, list[Entry]]) -> str:
    """Return the topic whose value the note replaces, or an empty string if it replaces none."""
    topic = note.item.topic
    label, *about = topic.split()
    is_labelled = label.endswith(":")
    if adds_one_more(note.text):
        return ""
    if not (CHANGE.search(note.text) or (is_labelled and moves_a_date(note.text))):
        if not is_labelled or topic not in standing or not _has_one_value(note):
            return ""
        # "The deadline" with no more said is the same one only within a history.
        return topic if about or standing[topic][-1].label.history == note.label.history else ""
    if not is_labelled or (about and topic in standing):
        return topic
    if not (note.item.category or moves_a_date(note.text)):
        return ""

    # A change often names its thing more briefly. It counts if only one recent thing can be meant.
    candidates = []
    for other in islice(reversed(standing), _RECENT_TOPICS):
        other_label, *other_about = other.split()
        if other_label != label:
            continue
        older = standing[other][-1]
        if about and other_about:
            fits = set(about) <= set(other_about)
        else:
            fits = older.item.category is not None and older.label.history == note.label.history
        if fits:
            candidates.append(other)
    return candidates[0] if len(candidates) == 1 else ""


def _has_one_value(note: Entry) -> bool:
    """Return whether the note gives what a thing has only one of: a deadline, an owner, or a choice made for it."""
    if note.item.category == "decision":
        return names_a_choice(note.text)
    return note.item.category in ("deadline", "owner")


def _supersede(older: Entry, note: Entry) -> bool:
    """Mark the older note as superseded and return True, unless the new one is of its event or only repeats it."""
    if older.latest.seq == note.latest.seq:
        return False
    if note.item.origin == CORRECTED and not older.overruled:  # A person's edit changes one note alone.
        return False
    new_values = Text(note.text).values
    if new_values and not CHANGE.search(note.text) and all(map(Text(older.text).has, new_values)):
        return False
    older.status = "superseded"
    older.valid_to = note.latest.time
    if older.item.category and not note.item.category:  # "It was moved to Monday" is still a deadline.
        weight = max(note.item.weight, older.item.weight)
        note.item = replace(note.item, category=older.item.category, weight=weight)
    return True


def _current_weight(note: Entry, newest_by_topic: dict[str, Entry]) -> float:
    weight = note.item.weight
    topic = note.item.topic
    if note.status == "superseded":
        return min(weight, _SUPERSEDED_WEIGHT)
    if topic not in ("", ENDING) and newest_by_topic[topic] is not note:
        return weight - _NOT_NEWEST_PENALTY
    return weight
