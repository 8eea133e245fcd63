"""One subject's notes as a reader gets them: repeats merged, older values marked, and fitted to the size cap."""

from sourcekeep.repair.builders.analysis import CHANGE
from sourcekeep.repair.stores.entries import Entry, merge

_SUPERSEDED_WEIGHT = 0.75  # above small talk, below any fact
_PERHAPS_SUPERSEDED = 0.05


def merged(entries: list[Entry]) -> list[Entry]:
    """`entries` are oldest first. A repeated note takes the place of its latest mention."""
    notes: dict[str, Entry] = {}
    for entry in (each for each in entries if each.text):  # an imported record may be a bare vector
        text = " ".join(entry.text.casefold().split())
        if earlier := notes.pop(text, None):
            merge(earlier, entry)
            earlier.item, earlier.status, earlier.valid_to = entry.item, entry.status, entry.valid_to
        notes[text] = earlier or entry
    by_topic: dict[str, list[Entry]] = {}
    for entry in notes.values():
        topic = entry.item.topic
        # A second value may be a second thing. Only a note that speaks of a change supersedes.
        if topic and CHANGE.search(entry.text):
            for older in by_topic.pop(topic, ()):
                if older.latest.seq != entry.latest.seq:
                    older.status, older.valid_to = "superseded", entry.latest.time
        by_topic.setdefault(topic, []).append(entry)
    return list(notes.values())


def fit(notes: list[Entry], max_bytes: int) -> tuple[list[Entry], list[Entry]]:
    """The notes that fit, in their order, and those that do not. Small talk and superseded values go first."""
    newest = {entry.item.topic: entry for entry in notes}

    def weight(entry: Entry) -> float:
        if entry.status == "superseded":
            return min(entry.item.weight, _SUPERSEDED_WEIGHT)
        return entry.item.weight - (
            _PERHAPS_SUPERSEDED if entry.item.topic and newest[entry.item.topic] is not entry else 0
        )

    room, kept = max_bytes, set()
    for entry in sorted(notes, key=lambda entry: (-weight(entry), size(entry), -entry.latest.seq)):
        if size(entry) <= room:
            room -= size(entry)
            kept.add(entry)
    return [entry for entry in notes if entry in kept], [entry for entry in notes if entry not in kept]


def size(entry: Entry) -> int:
    return len(entry.text.encode()) + 1
