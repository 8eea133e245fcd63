"""One subject's notes as a reader gets them: repeats merged, older values superseded, and fitted to the size cap."""

from sourcekeep.repair.builders.analysis import CHANGE
from sourcekeep.repair.stores.entries import Entry

# A note's weight is its claim to room under the size cap.
_FACT_WEIGHT = 1  # Any note that weighs more states a fact.
_SUPERSEDED_WEIGHT = 0.75  # above small talk, below any fact
_NOT_NEWEST_PENALTY = 0.05  # for a note that a later one on its topic has perhaps superseded


def merge(entries: list[Entry]) -> list[Entry]:
    """Return one subject's distinct notes, each with its status. `entries` must be oldest first."""
    notes = _merge_repeats(entries)
    _supersede_changed_values(notes)
    return notes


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
    """Merge notes that differ only in case and spacing. A repeated note takes the place of its latest mention."""
    notes: dict[str, Entry] = {}
    for entry in entries:
        if not entry.text:  # An imported record may be a bare vector.
            continue
        wording = " ".join(entry.text.casefold().split())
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


def _supersede_changed_values(notes: list[Entry]) -> None:
    """Let a note that speaks of a change supersede those on its topic. Any other second value may be a second thing."""
    standing_by_topic: dict[str, list[Entry]] = {}
    for note in notes:
        topic = note.item.topic
        if not topic:
            continue
        if CHANGE.search(note.text):
            for older in standing_by_topic.pop(topic, ()):
                if older.latest.seq != note.latest.seq:
                    older.status = "superseded"
                    older.valid_to = note.latest.time
        standing_by_topic.setdefault(topic, []).append(note)


def _current_weight(note: Entry, newest_by_topic: dict[str, Entry]) -> float:
    weight = note.item.weight
    topic = note.item.topic
    if note.status == "superseded":
        return min(weight, _SUPERSEDED_WEIGHT)
    if topic and newest_by_topic[topic] is not note:
        return weight - _NOT_NEWEST_PENALTY
    return weight
