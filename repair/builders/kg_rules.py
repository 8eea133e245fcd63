"""Extract the facts that need no model: from structured tool results, and from prose by the schema's wording."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import regex

from sourcekeep.errors import Stopped
from sourcekeep.ledger.histories.events import Event
from sourcekeep.repair.builders.items import Cited, Item
from sourcekeep.repair.builders.kg_conversation import ENDING, Claim, Utterance, utterances_of
from sourcekeep.repair.builders.kg_profiles import profiles_of
from sourcekeep.repair.builders.kg_reading import Reader
from sourcekeep.repair.builders.kg_schema import MAX_OBJECT_LENGTH, USER, Schema
from sourcekeep.repair.builders.kg_stance import Person, Stance, affirmative, holder_of
from sourcekeep.repair.builders.passages import cut_into_passages
from sourcekeep.repair.builders.tool_calls import ToolJson, call_arguments, parse_json
from sourcekeep.repair.text.words import STOP_WORDS

_IDENTIFIER_KEY = regex.compile(r"(?:^|_)(?:id|number|sku|ref|reference)$")
_WORD_BREAK_IN_KEY = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})|[ -]")
_THE_SPEAKER = ("i", "we")
_MAX_DEPTH = 12
_PATTERN_TIMEOUT_SECONDS = 1.0


class _Field(NamedTuple):
    """One plain value in a tool's result."""

    subject: str  # the identifier of the nearest object around it that has one
    path: str  # the keys that lead from that object to the value, joined by dots
    value: str


class _Match(NamedTuple):
    """What a pattern found in a sentence."""

    subject: str | None  # if the pattern names one
    value: str
    start: int  # of the value
    is_ending: bool


class Rules:
    """The patterns and field names of one schema, ready to be applied to events."""

    def __init__(self, schema: Schema):
        self._schema = schema
        self.profiles = profiles_of(schema)
        self._predicate_by_key: dict[str, str] = {}
        self._patterns: list[tuple[str, regex.Pattern[str]]] = []
        for name, predicate in schema.predicates.items():
            for key in (name, *predicate.fields):
                self._predicate_by_key[key] = name
            for pattern in predicate.patterns:
                self._patterns.append((name, regex.compile(pattern)))
        # The catch-all predicate comes last, because it takes only what no other has taken.
        self._patterns.sort(key=lambda pair: pair[0] == schema.other_fields)

    def facts(self, events: list[Event]) -> list[Item]:
        """Return the facts in one segment's events: first those in its prose, then those in its tool results."""
        items: list[Item] = []
        reader = Reader(self.profiles)
        for utterance in utterances_of(cut_into_passages(events)):
            items += self._facts_by_pattern(utterance)
            items += [reading.item for reading in reader.read(utterance) if reading.item]
        previous = None
        for event in events:
            if event.role == "tool":
                items += self._facts_in_result(event, previous)
            previous = event
        return items

    def _facts_by_pattern(self, utterance: Utterance) -> Iterator[Item]:
        line = affirmative(utterance.line)
        taken: set[str] = set()
        for predicate, pattern in self._patterns:
            for match in _find_matches(predicate, pattern, line):
                is_catch_all = predicate == self._schema.other_fields
                if is_catch_all and any(earlier in match.value for earlier in taken):
                    continue
                taken.add(match.value)
                item = self._judge(utterance, predicate, match)
                if item:
                    yield item

    def _judge(self, utterance: Utterance, predicate: str, match: _Match) -> Item | None:
        """Return what a pattern found as a fact or an ending, if the sentence as it was said bears that out."""
        value = match.value
        start = utterance.line.find(value, match.start)
        is_denied_within = start < 0  # as in "my PIN is not 4471", where the object is "PIN is 4471"
        subject = self._subject(utterance, predicate, match, start)
        if is_denied_within or not subject:
            return None
        profile = self.profiles[predicate]
        stands_if = profile.stands_if | {Stance.WANTED}  # A pattern has its own verb, which may be "will".
        is_code = profile.predicate.type == "code"
        claim = Claim(subject, predicate, value, start, start + len(value), stands_if, is_code)
        item = utterance.bears_out(claim, "extracted")
        if item and match.is_ending:
            return replace(item, topic=ENDING)
        return item

    def _subject(self, utterance: Utterance, predicate: str, match: _Match, start: int) -> str | None:
        if match.subject:
            return utterance.speaker if match.subject.casefold() in _THE_SPEAKER else match.subject
        rule = self._schema.predicates[predicate]
        if not rule.personal:
            return USER  # The view puts it to the thing that was last spoken of.
        holder = holder_of(utterance.line, start)
        # "You sent order 4471 late" is about the user's order, but "You live in Oslo" is about the listener.
        is_about_listener = holder and holder.person is Person.SECOND and rule.type != "code"
        return utterance.subject_for(holder if is_about_listener else None)

    def _facts_in_result(self, event: Event, previous: Event | None) -> Iterator[Item]:
        """Yield the facts in a tool's result, each once. `previous` may hold the call that it answers.

        A record gives all its fields. A listing, such as search results, gives only those that the schema names.
        """
        data = parse_json(event.text)
        if not data:
            return
        is_record = isinstance(data, dict)
        cited = [Cited.of(event)]
        identifier = _identifier(data)
        if previous and is_record:
            requested = _identifier(call_arguments(previous))
            identifier = identifier or requested
            if requested and identifier is requested:  # The subject was taken from the call, so it is cited too.
                cited.insert(0, Cited.of(previous))
        subject = identifier or event.name or "result"

        seen = set()
        for field in _fields(data, subject, path="", in_record=is_record, depth=0):
            key = field.path.rpartition(".")[2]
            predicate = self._predicate_by_key.get(key)
            if not predicate and is_record:
                predicate = self._schema.other_fields
            if not predicate:
                continue
            fact = (field.subject, predicate, field.value)
            qualifier = self._qualifier(field.path, predicate)
            if (fact, qualifier) not in seen:
                seen.add((fact, qualifier))
                yield Item("extracted", cited, fact=fact, qualifier=qualifier)

    def _qualifier(self, path: str, predicate: str) -> str:
        """Return the path of a field, or nothing if the predicate says as much."""
        if path == predicate:
            return ""
        is_named_key = "." not in path and path in self._predicate_by_key
        if is_named_key and self._schema.predicates[predicate].type == "code":
            return ""
        return path


def _find_matches(predicate: str, pattern: "regex.Pattern[str]", line: str) -> Iterator[_Match]:
    """Yield each match that has an object, unless its subject is a word that names nobody."""
    try:
        for match in pattern.finditer(line, timeout=_PATTERN_TIMEOUT_SECONDS):
            groups = match.groupdict()
            subject = groups.get("subject")
            if subject and subject.casefold() in STOP_WORDS and subject.casefold() not in _THE_SPEAKER:
                continue
            group = "object" if "object" in groups else 1
            value = match[group]
            if value and value.strip():
                yield _Match(subject, value.strip(), match.start(group), groups.get("ended") is not None)
    except TimeoutError:
        message = f"A pattern of '{predicate}' takes too long."
        raise Stopped("slow_pattern", message, "simplify it in the schema") from None


def _fields(data: ToolJson, subject: str, *, path: str, in_record: bool, depth: int) -> Iterator[_Field]:
    """Yield the plain values in some JSON. An object with an identifier of its own is the subject of those in it."""
    if data is None or depth > _MAX_DEPTH:
        return

    if isinstance(data, list):
        for number, child in enumerate(data, 1):
            is_anonymous = isinstance(child, dict) and not _identifier(child)
            child_path = f"{path}.{number}" if is_anonymous else path
            yield from _fields(child, subject, path=child_path, in_record=in_record, depth=depth + 1)
        return

    if isinstance(data, dict):
        identifier = _identifier(data)
        if depth and identifier and identifier != subject:
            if in_record:  # This field links the outer object to the inner one.
                key = next(key for key, value in data.items() if str(value) == identifier)
                yield _Field(subject, _snake_case(key), identifier)
            subject = identifier
            path = ""
        for key, child in data.items():
            child_path = f"{path}.{_snake_case(key)}"
            yield from _fields(child, subject, path=child_path, in_record=in_record, depth=depth + 1)
        return

    value = str(data)
    if isinstance(data, bool):
        value = value.lower()
    if 0 < len(value) <= MAX_OBJECT_LENGTH and value != subject:
        yield _Field(subject, path.strip("."), value)


def _identifier(data: ToolJson) -> str | None:
    """Return the first value of a JSON object whose key is like `order_id` or `sku`, or None."""
    if not isinstance(data, dict):
        return None
    for key, value in data.items():
        if type(value) not in (str, int) or value == "":
            continue
        if _IDENTIFIER_KEY.search(_snake_case(key)) and "phone" not in key:
            return str(value)
    return None


def _snake_case(key: str) -> str:
    return _WORD_BREAK_IN_KEY.sub("_", key).lower()
