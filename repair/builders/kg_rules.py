"""Facts that need no model: from structured tool results, and from the schema's patterns."""

from collections.abc import Iterator
from typing import Any

import regex

from sourcekeep.errors import Stopped
from sourcekeep.ledger.histories.events import Event
from sourcekeep.repair.builders.items import Cited, Item
from sourcekeep.repair.builders.kg_schema import USER, Schema
from sourcekeep.repair.builders.passages import Passage, call_arguments, passages, structured
from sourcekeep.repair.text.words import STOP_WORDS

_IDENTIFIER = regex.compile(r"(?:^|_)(?:id|number|sku|ref|reference)$")
_ABOUT_ONESELF = regex.compile(r"\b(?:[Mm]y|I am|I['’]m|I (?:live|work|prefer)|[Oo]ur|(?:call|reach) me)\b")
_FIRST_PERSON = regex.compile(r"\b(?:I|[Ww]e)\b")
_SECOND_PERSON = regex.compile(r"(?i)\byour?\b")
_LONGEST_VALUE = 200
_DEEPEST = 12
_PATTERN_SECONDS = 1.0

Found = tuple[str, str, str, str]  # subject, predicate, object, qualifier


class Rules:
    def __init__(self, schema: Schema):
        self._schema = schema
        self._by_field = {field: name for name, rule in schema.predicates.items() for field in (name, *rule.fields)}
        self._patterns = [
            (name, regex.compile(each)) for name, rule in schema.predicates.items() for each in rule.patterns
        ]

    def facts(self, events: list[Event]) -> list[Item]:
        items = list(self._from_patterns(events))
        for before, event in zip([None, *events], events, strict=False):
            if event.role == "tool" and (data := structured(event.text)):
                asked_for = _identifier(call_arguments(before)) if before and isinstance(data, dict) else None
                owner = _identifier(data) or asked_for
                cited = [
                    Cited.of(each) for each in ([before] if before and owner is asked_for is not None else []) + [event]
                ]
                found = dict.fromkeys(self._walk(data, owner or event.name or "result", "", isinstance(data, dict), 0))
                items += [Item("extracted", cited, fact=(s, p, o), qualifier=qualifier) for s, p, o, qualifier in found]
        return items

    def _from_patterns(self, events: list[Event]) -> Iterator[Item]:
        for passage in passages(events):
            line, claimed = passage.line, set[str]()
            # The catch-all predicate comes last, and takes only what no other has.
            for predicate, pattern in sorted(self._patterns, key=lambda pair: pair[0] == self._schema.other_fields):
                for subject, value in _matches(predicate, pattern, line):
                    if predicate != self._schema.other_fields or not any(each in value for each in claimed):
                        claimed.add(value)
                        if subject := subject or speaker_of(passage):
                            yield Item("extracted", [Cited.of(passage.event)], fact=(subject, predicate, value))

    def _walk(self, data: Any, subject: str, path: str, in_record: bool, depth: int) -> Iterator[Found]:
        """A listing, such as search results, gives only the fields that the schema names. A record gives them all."""
        if depth > _DEEPEST:
            return
        if isinstance(data, list):
            for number, child in enumerate(data, 1):
                anonymous = isinstance(child, dict) and not _identifier(child)
                yield from self._walk(child, subject, f"{path}.{number}" if anonymous else path, in_record, depth + 1)
        elif isinstance(data, dict):
            if depth and (own := _identifier(data)) and own != subject:
                if in_record:
                    key = next(key for key, value in data.items() if str(value) == own)
                    yield from self._field(subject, _snake(key), own, in_record)
                subject, path = own, ""
            for key, child in data.items():
                yield from self._walk(child, subject, f"{path}.{_snake(key)}", in_record, depth + 1)
        elif (
            data is not None
            and 0 < len(value := str(data).lower() if isinstance(data, bool) else str(data)) <= _LONGEST_VALUE
        ):
            yield from self._field(subject, path.strip("."), value, in_record) if value != subject else ()

    def _field(self, subject: str, path: str, value: str, in_record: bool) -> Iterator[Found]:
        key = path.rpartition(".")[2]
        predicate = self._by_field.get(key) or (self._schema.other_fields if in_record else None)
        if predicate:
            plain = path == predicate or (
                path == key and key in self._by_field and self._schema.predicates[predicate].type == "code"
            )
            yield subject, predicate, value, "" if plain else path


def speaker_of(passage: Passage) -> str | None:
    """Return whom a statement without a subject is about. What others say of themselves is not about the user."""
    event, line = passage.event, passage.line
    about_oneself = _ABOUT_ONESELF.search(line)
    about_listener = _SECOND_PERSON.search(line) and not about_oneself
    if event.role == "user":
        if not (passage.in_group and event.name):
            return USER
        return None if about_listener else event.name
    if about_oneself:
        return event.name if event.role == "assistant" else None
    if event.role == "assistant" and event.name and _FIRST_PERSON.search(line) and not about_listener:
        return event.name
    return USER


def _matches(predicate: str, pattern: "regex.Pattern[str]", line: str) -> Iterator[tuple[str | None, str]]:
    try:
        for match in pattern.finditer(line, timeout=_PATTERN_SECONDS):
            groups = match.groupdict()
            subject, value = groups.get("subject"), groups.get("object", match[1])
            if value and value.strip() and (subject or "").casefold() not in STOP_WORDS:
                yield subject, value.strip()
    except TimeoutError:
        raise Stopped(
            "slow_pattern", f"A pattern of '{predicate}' takes too long.", "simplify it in the schema"
        ) from None


def _identifier(data: Any) -> str | None:
    fields = data.items() if isinstance(data, dict) else ()
    found = (
        str(value)
        for key, value in fields
        if type(value) in (str, int) and _IDENTIFIER.search(_snake(key)) and "phone" not in key
    )
    return next(filter(None, found), None)


def _snake(key: str) -> str:
    return regex.sub(r"(?<=\p{Ll})(?=\p{Lu})|[ -]", "_", key).lower()
