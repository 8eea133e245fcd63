"""A knowledge graph. Rules read what is structured; a model, if there is one, reads the prose under the schema."""

import json
from collections.abc import Sequence

import regex

from sourcekeep.ledger.histories.events import Event
from sourcekeep.repair.builders.asking import Asker, Prompt
from sourcekeep.repair.builders.grounding import Source
from sourcekeep.repair.builders.items import Cited, Item, Part
from sourcekeep.repair.builders.kg_rules import Rules, speaker_of
from sourcekeep.repair.builders.kg_schema import USER, Predicate, Schema
from sourcekeep.repair.builders.passages import Passage, passages
from sourcekeep.repair.builders.protocol import Forecast, Unit, unit_key
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.prompt_files import prompt_file
from sourcekeep.repair.models.protocols import Writer
from sourcekeep.repair.text.values import COURTESIES, Contents, find_values
from sourcekeep.repair.text.words import STOP_WORDS, stem, stems, words

Triple = tuple[str, str, str]
_THE_USER = {"user", "the user", "customer", "the customer", "i", "me", "my", "you", "your", "we"}
_SHORTEST_CODE = 5  # of letters alone; fewer make an airport, a currency or an acronym
_FENCE = regex.compile(r"(?s)^\s*(?:<think>.*?</think>\s*)?(?:```\w*)?(.*?)(?:```)?\s*$")
_KINDS = {
    "code": {"code", "number", "phone"},
    "number": {"number", "amount"},
    "amount": {"amount", "number"},
    "date": {"date", "day"},
    "phone": {"phone", "code", "number"},
}
_RELATIVE_DATE = regex.compile(
    r"(?i)\b(?:today|tomorrow|yesterday|\w+day|next \w+|\d+(?:st|nd|rd|th)|\d+[./]\d+[./]\d+)\b"
)
_TIME_OF_DAY = regex.compile(r"(?i)\b(?:noon|midnight|morning|afternoon|evening|night|o.clock)\b")


class Graph:
    def __init__(self, schema: Schema, writer: Writer | None, budget: Budget):
        self._schema, self._rules = schema, Rules(schema)
        self._asker = Asker(writer, prompt(schema), budget) if writer else None
        self.width = writer.spec.concurrency * (1 if writer.spec.remote else 2) if writer else 1

    def units(self, events: list[Event]) -> list[Unit]:
        by_rule = Unit(unit_key("rules", ((event.position, 0, 0) for event in events)), tuple(events))
        prose = [
            passage for passage in passages(events) if passage.event.role != "tool" or passage.text[:1] not in "{["
        ]
        return [by_rule, *(self._asker.chunks(prose) if self._asker else ())]

    def build(self, unit: Unit) -> Part:
        if isinstance(unit.material, tuple) or self._asker is None:
            return Part(self._rules.facts(list(unit.material)))
        sources = list(map(Source, unit.material))
        part = Part()
        for shown, triples in self._asker.ask(sources, _triples, part.tally):
            for triple in dict.fromkeys(triples):
                item = self._grounded(triple, shown)
                part.items += [item] if item else []
                part.tally["model_items" if item else "rejected"] += 1
        said = Contents(" ; ".join(each for item in part.items if item.fact for each in item.fact[::2]))
        facts = [fact for source in sources for fact in source.facts]
        part.tally["firm"] = sum(source.firm for source in sources)
        part.tally.update(facts=len(facts), facts_by_model=sum(said.has(fact.value) for fact in facts))
        return part

    def forecast(self, unit: Unit) -> Forecast:
        if isinstance(unit.material, tuple) or self._asker is None:
            return Forecast()
        facts = sum(len(Source(passage).facts) for passage in unit.material)
        return Forecast(self._asker.prompt_size(unit.material), 8 + 24 * facts, 1)

    def _grounded(self, triple: Triple, shown: Sequence[Source]) -> Item | None:
        """A fact stands only if one passage has its object, of the right type, and its subject was shown too."""
        subject, name, value = triple
        predicate = self._schema.predicates.get(name)
        if predicate is None or not _well_typed(value, predicate) or words(subject) in (words(value), words(name)):
            return None
        for at, source in enumerate(shown):
            if not _states(source, value) or not _cued(source, predicate):
                continue
            event = source.passage.event
            if subject.casefold() in _THE_USER:
                if predicate.personal and (speaker := speaker_of(source.passage)):
                    return Item("model", [Cited.of(event)], fact=(speaker, name, value))
            elif subject.casefold() == (event.name or "").casefold():
                return Item("model", [Cited.of(event)], fact=triple)
            elif naming := next((each for each in reversed(shown[: at + 1]) if _states(each, subject)), None):
                return Item("model", sorted({Cited.of(naming.passage.event), Cited.of(event)}), fact=triple)
        return None


def prompt(schema: Schema) -> Prompt:
    listed = (f"{name} ({each.description})" if each.description else name for name, each in schema.predicates.items())
    messages = [{"role": "system", "content": prompt_file("kg")["instructions"] + ", ".join(listed)}]
    for example in schema.examples:
        facts = [dict(zip(("subject", "predicate", "object"), fact, strict=True)) for fact in example.facts]
        reply = json.dumps({"facts": facts}, ensure_ascii=False)
        messages += [{"role": "user", "content": example.text}, {"role": "assistant", "content": reply}]
    return Prompt(messages, _render, growth=4, schema=schema.reply_format())


def _render(passage: Passage) -> str:
    """Small models take a role prefix for the subject, so only a speaker's own name is shown."""
    event = passage.event
    return f"{event.name}: {passage.line}" if event.name and event.role != "tool" else passage.line


def _triples(reply: str) -> list[Triple]:
    """Some servers ignore the schema, so the reply is checked all the same."""
    try:
        data = json.loads(_FENCE.sub(r"\1", reply, count=1))
        triples = [
            (fact["subject"], fact["predicate"], fact["object"])
            for fact in (data["facts"] if isinstance(data, dict) else data)
        ]
    except (KeyError, TypeError, RecursionError) as error:
        raise ValueError("not a list of facts") from error
    if not all(type(each) in (str, int, float) for triple in triples for each in triple):
        raise ValueError("a fact is not three texts")
    return [(str(subject).strip(), str(name), str(value).strip().rstrip(".,")) for subject, name, value in triples]


def _states(source: Source, text: str) -> bool:
    values = find_values(text)
    whole = len(values) == 1 and values[0].end - values[0].start == len(text)
    return all(map(source.has, values)) and (whole or source.contents.has_phrase(text))


def _cued(source: Source, predicate: Predicate) -> bool:
    lead = source.passage.lead if source.needs_lead else None
    said = _stemmed(f"{lead.line} {source.text}" if lead else source.text)
    return not predicate.cues or any(_stemmed(cue) in said for cue in predicate.cues)


def _stemmed(text: str) -> str:
    return f" {' '.join(map(stem, words(text)))} "


def _well_typed(value: str, predicate: Predicate) -> bool:
    if not stems(value, STOP_WORDS | COURTESIES) or len(value) > 200 or value.casefold() == USER:
        return False
    if predicate.type == "text":
        return True
    values = find_values(value)
    if predicate.type == "code" and value.isalpha() and len(value) < _SHORTEST_CODE:
        return False
    if predicate.type == "name":
        return len(value.split()) <= 6 and not value[0].islower() and not regex.search(r"[\d@_]", value)
    if predicate.type in ("code", "phone", "email") and (
        len(values) != 1 or values[0].end - values[0].start < len(value) - 1
    ):
        return False
    worded = {"date": _RELATIVE_DATE, "time": _TIME_OF_DAY}.get(predicate.type)
    return any(each.kind in _KINDS.get(predicate.type, {predicate.type}) for each in values) or bool(
        worded and worded.search(value)
    )
