"""The file of the MCP memory server: entities with observations, and relations.

The server drops fields that it does not know, so a published observation ends in its marks. A published relation
restates an observation of the entity that it starts from, and goes with it.
"""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from sourcekeep.ledger.core.sinks import Held
from sourcekeep.repair.connectors.locations import Failure, Location, Mode
from sourcekeep.repair.connectors.protocol import Row
from sourcekeep.repair.connectors.text_files import TextFile, line_id, read_text

Line = dict[str, Any]
_MARKS = re.compile(r"\[sourcekeep ([0-9a-fs. ]+)\]\s*$")
_KNOWN_TO = "known to "  # the type of a published entity other than a person; the subject follows
_SPACE = re.compile(r"\s*")


def connect(location: Location, mode: Mode) -> AbstractContextManager["Graph"]:
    return nullcontext(Graph(location.file, mode))


class Graph(TextFile):
    def held(self) -> Iterator[Held]:
        lines = self._lines()
        entities = {line.get("name"): line for line in lines if line["type"] == "entity"}
        ours = {
            (name, _unmarked(text)) for name, e in entities.items() for text in _observations(e) if _MARKS.search(text)
        }
        for line in lines:
            if line["type"] == "entity":
                yield from self._of_entity(line)
            elif line["type"] == "relation" and not _restates(line, entities, ours):
                text = _sentence(line)
                for end in ("from",) if self._mode == "read" else ("from", "to"):  # it is about both
                    subject = self._subject(entities.get(line.get(end), {"name": line.get(end)}))
                    yield Held(line_id(text, end), text if end == "from" else "", subject)

    def _of_entity(self, entity: Line) -> Iterator[Held]:
        name, subject = str(entity.get("name")), self._subject(entity)
        for text in _observations(entity):
            marks = tuple(found[1].split()) if (found := _MARKS.search(text)) else ()
            yield Held(line_id(name, text), f"{name}: {_unmarked(text)}", subject, marks=marks)
        if not _observations(entity) and self._mode != "read":
            yield Held(line_id(name), "", subject)

    def _subject(self, entity: Line) -> str | None:
        """In an adopted file an entity's name is just a name. In a sink, a subject's entity is named after them."""
        if (kind := str(entity.get("entityType"))).startswith(_KNOWN_TO):
            return kind.removeprefix(_KNOWN_TO)
        return None if self._mode == "read" else str(entity.get("name"))

    def _lines(self) -> list[Line]:
        """Two writers, or a missing last newline, can leave two objects on one line."""
        text, lines, at = read_text(self._path), [], 0
        while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            try:
                line, end = json.JSONDecoder().raw_decode(text, at)
                if not isinstance(line["type"], str) or not all(isinstance(o, str) for o in _observations(line)):
                    raise ValueError
            except (ValueError, TypeError, KeyError):
                raise Failure(
                    f"has no entity or relation at line {text.count(chr(10), 0, at) + 1}", "mend it"
                ) from None
            lines.append(line)
            at = end
        return lines

    def _rewrite(self, without: Collection[str], rows: Sequence[Row]) -> None:
        lines, emptied, unsaid = self._lines(), set(), set()
        entities = {line.get("name"): line for line in lines if line["type"] == "entity"}
        for entity in (line for line in lines if line["type"] == "entity"):
            gone = {text for text in _observations(entity) if line_id(str(entity.get("name")), text) in without}
            entity["observations"] = [text for text in _observations(entity) if text not in gone]
            unsaid |= {(entity.get("name"), _unmarked(text)) for text in gone}
            emptied |= {entity.get("name")} if gone or line_id(str(entity.get("name"))) in without else set()

        def stays(line: Line) -> bool:
            removed = any(line_id(_sentence(line), end) in without for end in ("from", "to"))
            return line["type"] != "relation" or not (removed or _restates(line, entities, unsaid))

        lines = [*filter(stays, lines), *_published(rows, entities)]
        ours = {(name, _unmarked(text)) for name, entity in entities.items() for text in _observations(entity)}
        others = (line for line in lines if line["type"] == "relation" and not _restates(line, entities, ours))
        related = {line.get(end) for line in others for end in ("from", "to")}
        emptied = {name for name in emptied - related if not entities[name]["observations"]}
        kept = (line for line in lines if not emptied & {line.get(key, ()) for key in ("name", "from", "to")})
        self._write("".join(dict.fromkeys(json.dumps(line, ensure_ascii=False) + "\n" for line in kept)))


def _observations(line: Line) -> list[str]:
    return list(line.get("observations") or ())


def _unmarked(observation: str) -> str:
    return _MARKS.sub("", observation).strip()


def _sentence(relation: Line) -> str:
    return " ".join(str(relation.get(key)) for key in ("from", "relationType", "to"))


def _name(subject: str | None, entity: str | None) -> str:
    """Names are the file's only keys, so those of things say whose they are."""
    return str(subject) if entity in (None, subject) else f"{entity} ({subject})"


def _said(predicate: str, value: str) -> str:
    return f"{predicate.replace('_', ' ')} {value}".strip()


def _restates(relation: Line, entities: dict[Any, Line], observations: set[tuple[Any, str]]) -> bool:
    to = str(relation.get("to"))
    subject = str(entities.get(to, {}).get("entityType")).removeprefix(_KNOWN_TO)
    return (relation.get("from"), _said(str(relation.get("relationType")), to.removesuffix(f" ({subject})"))) in (
        observations
    )


def _published(rows: Sequence[Row], entities: dict[Any, Line]) -> list[Line]:
    """Add the observations to `entities`, and give the new lines."""
    lines, relations = [], []
    for row in rows:
        subject, text = row.item.subject, row.item.text
        name = _name(subject, row.fact[0] if row.fact else None)
        if name not in entities:
            kind = "person" if name == subject else f"{_KNOWN_TO}{subject}"
            lines.append(entities.setdefault(name, dict(type="entity", name=name, entityType=kind, observations=[])))  # noqa: C408
        if row.fact:
            text = text.removeprefix(row.fact[0]).strip()
            if text == _said(*row.fact[1:]):
                to = _name(subject, row.fact[2])
                relations.append({"type": "relation", "from": name, "to": to, "relationType": row.fact[1]})
        entities[name]["observations"].append(f"{text} [sourcekeep {' '.join(row.item.marks)}]")
    return lines + [relation for relation in relations if relation["to"] in entities]
