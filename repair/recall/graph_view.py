"""One subject's graph as a reader gets it: aliases joined, repeats merged, each value placed in time, and
endings applied.
"""

from collections import defaultdict
from typing import NamedTuple

from sourcekeep.ledger.base.times import iso
from sourcekeep.repair.builders.kg_conversation import ENDING
from sourcekeep.repair.builders.kg_schema import USER, Predicate, Schema
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.text.values import find_values
from sourcekeep.repair.text.words import stems, words

_UNKNOWN_PREDICATE = Predicate(many=True)  # for a fact that an older schema allowed
_PRESENT_TENSE = {"sent": "send", "paid": "pay", "wrote": "write", "written": "write", "made": "make", "bought": "buy"}


class _Attribute(NamedTuple):
    """What a fact gives a value for."""

    entity: str
    predicate: str
    qualifier: str


class Graph:
    """The facts among one subject's entries, which must be oldest first. Building it changes the entries."""

    def __init__(self, entries: list[Entry], schema: Schema):
        self._schema = schema
        self._aliases: dict[str, str] = {}  # from the key of an alias, towards that of the entity's first name

        stated = [entry for entry in entries if entry.item.fact]
        for entry in stated:
            self._learn_names(entry)
        self._name_unnamed_things(stated)

        # What came superseded or contradicted in a file stays so: the events that showed it are not here.
        kept = {entry for entry in stated if entry.status != "current"}
        current = [entry for entry in stated if entry not in kept]
        for attribute, timeline in self._timelines(current).items():
            kept.update(self._place_in_time(timeline, self._rule(attribute.predicate)))

        self.facts = [entry for entry in stated if entry in kept]
        for entry in self.facts:
            entry.text = _render(entry)

    def distances_from(self, name: str, max_hops: int) -> dict[Entry, int]:
        """Return the facts within some hops of an entity, nearest first, each with its distance.

        A superseded fact is returned, but is not followed further.
        """
        ends = {entry: self._ends(entry) for entry in self.facts}
        frontier = {self._entity(name)}
        reached = set(frontier)
        distances: dict[Entry, int] = {}
        for hop in range(1, max_hops + 1):
            next_frontier: set[str] = set()
            for entry, entities in ends.items():
                if entry in distances or entities.isdisjoint(frontier):
                    continue
                distances[entry] = hop
                if entry.status != "superseded":
                    next_frontier |= entities
            frontier = next_frontier - reached
            reached |= frontier
        return distances

    def _learn_names(self, entry: Entry) -> None:
        """Set the entry's fact, with the user called by name, and note any alias that it gives."""
        assert entry.item.fact
        subject, predicate, value = entry.item.fact
        is_users_own_name = subject == USER and predicate == "name"
        if subject == USER:
            subject = entry.label.subject
        entry.fact = (subject, predicate, value)

        if (is_users_own_name or self._rule(predicate).alias) and not _is_ending(entry):
            entity = self._entity(subject)
            alias = self._entity(value)
            if alias != entity:
                self._aliases[alias] = entity

    def _name_unnamed_things(self, stated: list[Entry]) -> None:
        """Put a fact such as "the deadline has moved" to the thing whose deadline was given before.

        That is the last such thing in the same history or, failing that, the only one that there is.
        """
        last_in_history: dict[tuple[str, str], str] = {}
        things: dict[str, dict[str, str]] = defaultdict(dict)  # by predicate, and then by entity
        for entry in stated:
            assert entry.item.fact
            subject, predicate, value = entry.item.fact
            if self._rule(predicate).personal or entry.item.qualifier:
                continue
            if subject != USER:
                last_in_history[predicate, entry.label.history] = subject
                things[predicate][self._entity(subject)] = subject
            elif thing := last_in_history.get((predicate, entry.label.history)):
                entry.fact = (thing, predicate, value)
            elif len(things[predicate]) == 1:
                [thing] = things[predicate].values()
                entry.fact = (thing, predicate, value)

    def _timelines(self, entries: list[Entry]) -> dict[_Attribute, list[Entry]]:
        timelines = defaultdict(list)
        for entry in entries:
            subject, predicate, _ = _fact(entry)
            attribute = _Attribute(self._entity(subject), predicate, entry.item.qualifier)
            timelines[attribute].append(entry)
        return timelines

    def _place_in_time(self, timeline: list[Entry], rule: Predicate) -> list[Entry]:
        """Return the entries of one attribute with repeats merged, and set when each was valid.

        Where there is one value at a time, a newer one supersedes an older one, and values that cannot be put in order
        contradict each other. An ending closes the value that it names, and is not returned.
        """
        one_at_a_time = _has_one_value_at_a_time(timeline, rule)
        placed = []
        standing: dict[str, Entry] = {}  # by the key of the value
        for entry in timeline:
            value_key = self._value_key(entry, rule)
            if _is_ending(entry):
                for key in _ended_by(entry, value_key, standing, rule):
                    _close(standing.pop(key), entry)
                continue
            if one_at_a_time:
                _supersede_other_values(standing, entry, value_key)
            if value_key in standing:
                standing[value_key].absorb(entry)
            else:
                entry.valid_from = entry.latest.time
                standing[value_key] = entry
                placed.append(entry)

        if one_at_a_time and len(standing) > 1:
            for entry in standing.values():
                entry.status = "contradicted"
        return placed

    def _value_key(self, entry: Entry, rule: Predicate) -> str:
        _, _, value = _fact(entry)
        if rule.alias:  # An entity's aliases all lead to it, but are different values.
            return _name_key(value)
        return self._entity(value)

    def _ends(self, entry: Entry) -> set[str]:
        subject, _, value = _fact(entry)
        return {self._entity(subject), self._entity(value)}

    def _entity(self, name: str) -> str:
        """Return the key that all the names of one entity share."""
        key = _name_key(name)
        while key in self._aliases:
            key = self._aliases[key]
        return key

    def _rule(self, predicate: str) -> Predicate:
        return self._schema.predicates.get(predicate, _UNKNOWN_PREDICATE)


def _fact(entry: Entry) -> tuple[str, str, str]:
    assert entry.fact
    return entry.fact


def _has_one_value_at_a_time(timeline: list[Entry], rule: Predicate) -> bool:
    """Go by the schema. But a field of a tool's results also has one value, unless some result gave it several."""
    if not rule.many:
        return True
    if not timeline[0].item.qualifier:
        return False
    stating_events = {entry.latest.seq for entry in timeline}
    return len(stating_events) == len(timeline)


def _supersede_other_values(standing: dict[str, Entry], newer: Entry, value_key: str) -> None:
    """Take out of `standing` each value that differs from the newer entry's, and that is known to come before it."""
    for other_key, other in list(standing.items()):
        if other_key != value_key and _comes_before(other, newer):
            _close(standing.pop(other_key), newer)


def _is_ending(entry: Entry) -> bool:
    return entry.item.topic == ENDING


def _ended_by(ending: Entry, value_key: str, standing: dict[str, Entry], rule: Predicate) -> list[str]:
    """Return the key of the value that an ending names, or none.

    It may name free text more briefly, as "sent the report" does "send the report by Friday", if only one value fits.
    """
    if value_key in standing:
        return [value_key]
    named = {_PRESENT_TENSE.get(word, word) for word in stems(_fact(ending)[2])}
    if rule.type not in ("text", "name") or not named:
        return []
    fitting = [key for key, entry in standing.items() if named <= set(stems(_fact(entry)[2]))]
    return fitting if len(fitting) == 1 else []


def _close(older: Entry, newer: Entry) -> None:
    older.status = "superseded"
    older.valid_to = newer.latest.time


def _comes_before(older: Entry, newer: Entry) -> bool:
    """Compare by time. Undated events are in order within their history, but events that give one time are not."""
    first = older.latest
    second = newer.latest
    if first.time < second.time:
        return True
    if first.dated and second.dated:
        return False
    return older.label == newer.label and first.seq < second.seq


def _name_key(name: str) -> str:
    """Return what all spellings of a name, or of a value such as a date, have in common."""
    if not name.isalpha():
        values = find_values(name)
        if len(values) == 1 and values[0].start == 0 and values[0].end == len(name):
            return values[0].key
    return " ".join(words(name))


def _render(entry: Entry) -> str:
    """Return a fact in words, such as "ann lives in Oslo [until 2025-03-01]"."""
    subject, predicate, value = _fact(entry)
    parts = [subject, predicate.replace("_", " ")]
    if entry.item.qualifier:
        qualifier = entry.item.qualifier.replace(".", " ").replace("_", " ")
        parts.append(f"({qualifier})")
    parts.append(value)
    if entry.valid_to:
        parts.append(f"[until {iso(entry.valid_to)[:10]}]")
    elif entry.status != "current":
        parts.append("[contradicted]")
    return " ".join(parts)
