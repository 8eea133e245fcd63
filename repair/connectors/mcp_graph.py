"""The graph in a file of the MCP memory server: entities with observations, and relations. There is no I/O here.

The server drops fields that it does not know, so a published observation ends in its marks. A relation has no room for
marks. A published one restates an observation of the entity that it starts from, and goes when that observation does.
"""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from sourcekeep.plugins import OutsideItem, PlaceError, Row
from sourcekeep.repair.connectors.text_files import content_id

Line = dict[str, Any]  # one JSON object of the file; its "type" is usually "entity" or "relation"

_MARKS = re.compile(r"\[sourcekeep ([0-9a-fs. ]+)\]\s*$")
_KNOWN_TO = "known to "  # begins the type of a published entity other than a person; the subject follows
_NOT_SPACE = re.compile(r"\S")
_ENDS = ("from", "to")


class _Statement(NamedTuple):
    """What an observation says, without its marks."""

    entity_name: str | None
    text: str


class Graph:
    """The content of one file. Fields and lines that we do not know are kept as they are."""

    def __init__(self, text: str):
        self._lines = _parse(text)
        self._entities: dict[str | None, Line] = {}  # by name
        for entity in self._of_type("entity"):
            entity["observations"] = _observations(entity)  # the file may have left the list out
            self._entities[entity.get("name")] = entity
        self._shrunk: set[str | None] = set()  # the names of the entities that `remove` took something from

    def items(self, *, is_sink: bool) -> Iterator[OutsideItem]:
        """Yield an item for each observation, and for each relation that does not restate a published one.

        A sink also yields an item without text for each other place in which a subject's name stands, so that erasure
        reaches it: an entity without observations, and the end of a relation.
        """
        published = self._statements(only_published=True)
        for line in self._lines:
            if line["type"] == "entity":
                yield from _entity_items(line, is_sink=is_sink)
            elif line["type"] == "relation" and self._statement_of(line) not in published:
                yield from self._relation_items(line, is_sink=is_sink)

    def remove(self, ids: Collection[str]) -> None:
        """Remove these items, and the relations that restate them. Call `drop_emptied_entities` afterwards."""
        removed_statements = set()
        for entity in self._of_type("entity"):
            name = entity.get("name")
            kept = []
            for observation in _observations(entity):
                if content_id(str(name), observation) in ids:
                    removed_statements.add(_Statement(name, _without_marks(observation)))
                    self._shrunk.add(name)
                else:
                    kept.append(observation)
            entity["observations"] = kept
            if content_id(str(name)) in ids:
                self._shrunk.add(name)

        def is_removed(line: Line) -> bool:
            if line["type"] != "relation":
                return False
            if any(content_id(_sentence(line), end) in ids for end in _ENDS):
                return True
            return self._statement_of(line) in removed_statements

        self._lines = [line for line in self._lines if not is_removed(line)]

    def add(self, rows: Sequence[Row]) -> None:
        """Add each row as an observation. A fact that links two entities of the graph also becomes a relation."""
        relations = []
        for row in rows:
            subject = row.item.subject
            name = str(subject)
            text = row.item.text
            if row.fact:
                thing, predicate, value = row.fact
                name = _entity_name(subject, thing)
                text = text.removeprefix(thing).strip()
                if text == _phrase(predicate, value):
                    value_name = _entity_name(subject, value)
                    relations.append({"type": "relation", "from": name, "to": value_name, "relationType": predicate})
            if name not in self._entities:
                self._add_entity(name, subject)
            marks = " ".join(row.item.marks)
            entity = self._entities[name]
            entity["observations"].append(f"{text} [sourcekeep {marks}]")
        self._lines += [relation for relation in relations if relation["to"] in self._entities]

    def drop_emptied_entities(self) -> None:
        """Drop each entity that `remove` left without observations, and our relations to it.

        An entity stays while a relation that someone else wrote still needs it.
        """
        statements = self._statements(only_published=False)
        needed = {statement.entity_name for statement in statements}
        for relation in self._of_type("relation"):
            if self._statement_of(relation) not in statements:
                needed.update(relation.get(end) for end in _ENDS)

        emptied = self._shrunk - needed
        self._lines = [line for line in self._lines if emptied.isdisjoint(_names_in(line))]

    def to_text(self) -> str:
        """Return the text of the file, with one object to a line and no line twice."""
        texts = [json.dumps(line, ensure_ascii=False) + "\n" for line in self._lines]
        return "".join(dict.fromkeys(texts))

    def _of_type(self, line_type: str) -> list[Line]:
        return [line for line in self._lines if line["type"] == line_type]

    def _add_entity(self, name: str, subject: str | None) -> None:
        entity_type = f"{_KNOWN_TO}{subject}"
        if name == subject:
            entity_type = "person"
        entity = {"type": "entity", "name": name, "entityType": entity_type, "observations": []}
        self._entities[name] = entity
        self._lines.append(entity)

    def _statements(self, *, only_published: bool) -> set[_Statement]:
        statements = set()
        for entity in self._of_type("entity"):  # several lines may have one name
            name = entity.get("name")
            for observation in _observations(entity):
                if not only_published or _MARKS.search(observation):
                    statements.add(_Statement(name, _without_marks(observation)))
        return statements

    def _statement_of(self, relation: Line) -> _Statement:
        """Return the observation that this relation would restate if we had published it."""
        end_name = str(relation.get("to"))
        end_entity = self._entities.get(end_name, {})
        subject = str(end_entity.get("entityType")).removeprefix(_KNOWN_TO)
        value = end_name.removesuffix(f" ({subject})")  # the reverse of `_entity_name`
        predicate = str(relation.get("relationType"))
        return _Statement(relation.get("from"), _phrase(predicate, value))

    def _relation_items(self, relation: Line, *, is_sink: bool) -> Iterator[OutsideItem]:
        sentence = _sentence(relation)
        subject = self._subject_named(relation.get("from"), is_sink=is_sink)
        yield OutsideItem(content_id(sentence, "from"), sentence, subject)
        if is_sink:  # a relation is about both of its ends
            subject = self._subject_named(relation.get("to"), is_sink=is_sink)
            yield OutsideItem(content_id(sentence, "to"), "", subject)

    def _subject_named(self, name: str | None, *, is_sink: bool) -> str | None:
        entity = self._entities.get(name, {"name": name})  # a relation may name an entity that the file lacks
        return _subject_of(entity, is_sink=is_sink)


def _parse(text: str) -> list[Line]:
    """Return the file's objects. Two writers, or a missing last newline, can leave two of them on one line."""
    decoder = json.JSONDecoder()
    lines = []
    offset = 0
    while start := _NOT_SPACE.search(text, offset):
        try:
            line, offset = decoder.raw_decode(text, start.start())
            _check_line(line)
        except (ValueError, TypeError, KeyError):
            line_number = text.count("\n", 0, start.start()) + 1
            raise PlaceError(f"has no entity or relation at line {line_number}", "mend it") from None
        lines.append(line)
    return lines


def _check_line(line: Line) -> None:
    texts = [line["type"], *_observations(line)]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("a type and an observation must be strings")


def _entity_items(entity: Line, *, is_sink: bool) -> Iterator[OutsideItem]:
    name = str(entity.get("name"))
    subject = _subject_of(entity, is_sink=is_sink)
    observations = _observations(entity)
    for observation in observations:
        text = f"{name}: {_without_marks(observation)}"
        yield OutsideItem(content_id(name, observation), text, subject, marks=_marks_of(observation))
    if is_sink and not observations:
        yield OutsideItem(content_id(name), "", subject)


def _subject_of(entity: Line, *, is_sink: bool) -> str | None:
    """Return whose an entity is. In a sink, a subject's entity is named after them. Elsewhere a name is just a name."""
    entity_type = str(entity.get("entityType"))
    if entity_type.startswith(_KNOWN_TO):
        return entity_type.removeprefix(_KNOWN_TO)
    if is_sink:
        return str(entity.get("name"))
    return None


def _entity_name(subject: str | None, thing: str) -> str:
    """Return the name of a thing's entity. Names are the file's only keys, so it says whose thing it is."""
    if thing == subject:
        return thing
    return f"{thing} ({subject})"


def _names_in(line: Line) -> list[str | None]:
    return [line[field] for field in ("name", *_ENDS) if field in line]


def _observations(line: Line) -> list[str]:
    return list(line.get("observations") or ())


def _marks_of(observation: str) -> tuple[str, ...]:
    match = _MARKS.search(observation)
    if match is None:
        return ()
    return tuple(match[1].split())


def _without_marks(observation: str) -> str:
    return _MARKS.sub("", observation).strip()


def _sentence(relation: Line) -> str:
    return f"{relation.get('from')} {relation.get('relationType')} {relation.get('to')}"


def _phrase(predicate: str, value: str) -> str:
    """Return a fact without its subject, as an observation says it."""
    return f"{predicate.replace('_', ' ')} {value}".strip()
