"""One subject's graph as a reader gets it: aliases joined, repeats merged, and each value placed in time."""

from collections import defaultdict
from collections.abc import Iterable

from sourcekeep.ledger.base.times import iso
from sourcekeep.repair.builders.kg_schema import USER, Predicate, Schema
from sourcekeep.repair.stores.entries import Entry, merge
from sourcekeep.repair.text.values import find_values
from sourcekeep.repair.text.words import words

_ANY = Predicate(many=True)  # for a fact that an older schema allowed


class Graph:
    def __init__(self, entries: list[Entry], schema: Schema):
        """`entries` are of one subject, oldest first."""
        self._schema = schema
        self._names: dict[str, str] = {}  # from an alias, towards the entity's first name
        facts = [(entry, entry.item.fact) for entry in entries if entry.item.fact]
        for entry, (subject, predicate, value) in facts:
            own_name = predicate == "name" and subject == USER
            if self._rule(predicate).alias or own_name:
                self._join(entry.label.subject if subject == USER else subject, value)
        timelines: dict[tuple[str, str, str], list[Entry]] = defaultdict(list)
        # What came superseded or contradicted in a file stays so: the events that showed it are not here.
        kept = {entry for entry, _ in facts if entry.status != "current"}
        for entry, (subject, predicate, value) in facts:
            entry.fact = entry.label.subject if subject == USER else subject, predicate, value
            if entry not in kept:
                timelines[self.entity(entry.fact[0]), predicate, entry.item.qualifier].append(entry)
        kept |= {entry for (_, name, _), line in timelines.items() for entry in self._place(line, self._rule(name))}
        self.facts = [entry for entry, _ in facts if entry in kept]
        for entry in self.facts:
            entry.text = _render(entry)

    def entity(self, name: str) -> str:
        key = _key(name)
        while key in self._names:
            key = self._names[key]
        return key

    def around(self, names: Iterable[str], hops: int) -> list[tuple[Entry, int]]:
        """The facts within some hops of these entities, nearest first. A superseded fact is given but not followed."""
        reached = frontier = set(map(self.entity, names))
        ends = {entry: {self.entity(entry.fact[0]), self.entity(entry.fact[2])} for entry in self.facts if entry.fact}
        found: dict[Entry, int] = {}
        for hop in range(1, hops + 1):
            touched = [entry for entry in ends if entry not in found and ends[entry] & frontier]
            found |= dict.fromkeys(touched, hop)
            frontier = {end for entry in touched if entry.status != "superseded" for end in ends[entry]} - reached
            reached = reached | frontier
        return list(found.items())

    def _rule(self, predicate: str) -> Predicate:
        return self._schema.predicates.get(predicate, _ANY)

    def _join(self, name: str, alias: str) -> None:
        if self.entity(name) != self.entity(alias):
            self._names[self.entity(alias)] = self.entity(name)

    def _place(self, timeline: list[Entry], rule: Predicate) -> list[Entry]:
        """A newer value supersedes an older one. Values that cannot be put in order contradict each other."""
        single = not rule.many or bool(
            timeline[0].item.qualifier and len({e.latest.seq for e in timeline}) == len(timeline)
        )
        placed: list[Entry] = []
        standing: dict[str, Entry] = {}
        for entry in timeline:
            value = entry.fact[2] if entry.fact else ""
            key = _key(value) if rule.alias else self.entity(value)
            if single:
                for other_key, other in list(standing.items()):
                    if other_key != key and _comes_before(other, entry):
                        other.status, other.valid_to = "superseded", entry.latest.time
                        del standing[other_key]
            if key in standing:
                merge(standing[key], entry)
            else:
                entry.valid_from = entry.latest.time
                standing[key] = entry
                placed.append(entry)
        for entry in standing.values() if single and len(standing) > 1 else ():
            entry.status = "contradicted"
        return placed


def _comes_before(older: Entry, newer: Entry) -> bool:
    """Undated events are in order within their history. Events that give the same time are not."""
    first, second = older.latest, newer.latest
    in_sequence = older.label == newer.label and first.seq < second.seq and not (first.dated and second.dated)
    return first.time < second.time or in_sequence


def _key(name: str) -> str:
    values = find_values(name) if name[:1].isdigit() or not name.isalpha() else []
    whole = len(values) == 1 and (values[0].start, values[0].end) == (0, len(name))
    return values[0].key if whole else " ".join(words(name))


def _render(entry: Entry) -> str:
    subject, predicate, value = entry.fact or ("", "", "")
    qualifier = f" ({entry.item.qualifier.replace('.', ' ').replace('_', ' ')})" if entry.item.qualifier else ""
    remark = (
        f" [until {iso(entry.valid_to)[:10]}]"
        if entry.valid_to
        else " [contradicted]"
        if entry.status != "current"
        else ""
    )
    return f"{subject} {predicate.replace('_', ' ')}{qualifier} {value}{remark}"
