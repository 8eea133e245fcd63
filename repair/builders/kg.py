"""Build a knowledge graph. Rules read what is structured. A writer, if there is one, reads the prose under the schema.

The schema is in kg_schema.py. The rules are in kg_rules.py and, for predicates with no patterns, in kg_reading.py.
kg_grounding.py checks what the writer offers. kg_conversation.py decides for all of them what is the case.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import regex

from sourcekeep.ledger.histories.events import Event
from sourcekeep.repair.builders.analysis import FILLER_WORDS, Source
from sourcekeep.repair.builders.asking import Asker, Prompt, few_shot_messages, parallel_units
from sourcekeep.repair.builders.items import Item, Part
from sourcekeep.repair.builders.kg_conversation import utterances_of
from sourcekeep.repair.builders.kg_grounding import Prose, Triple, ground_triple
from sourcekeep.repair.builders.kg_mentions import find_mentions
from sourcekeep.repair.builders.kg_reading import Reader
from sourcekeep.repair.builders.kg_rules import Rules
from sourcekeep.repair.builders.kg_schema import Schema
from sourcekeep.repair.builders.passages import Passage, cut_into_passages
from sourcekeep.repair.builders.protocol import Forecast, Unit, unit_key, whole_events_key
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.prompt_files import prompt_file
from sourcekeep.repair.models.protocols import Writer
from sourcekeep.repair.text.values import Contents
from sourcekeep.repair.text.words import stems

# A reply's JSON may come inside a Markdown fence.
_WRAPPED_JSON = regex.compile(r"(?s)^\s*(?:```\w*)?(.*?)(?:```)?\s*$")
_EMPTY_REPLY_TOKENS = 8
_TOKENS_PER_FACT = 24


@dataclass(frozen=True)
class _Chunk:
    """The material of one of the writer's units."""

    passages: list[Passage]
    prose: list[Prose]  # the whole sentences that the passages are, or are pieces of
    is_remainder: bool  # The rules have read other sentences of the segment in the writer's stead.


class GraphBuilder:
    """Extracts the facts of a schema from events.

    A segment has one unit for the rules, whose material is a tuple of events. With a writer it also has a unit
    for each chunk of prose, whose material is a `_Chunk`.
    """

    def __init__(self, schema: Schema, writer: Writer | None, budget: Budget):
        self._rules = Rules(schema)
        self._asker: Asker | None = None
        self.width = 1
        if writer:
            self._asker = Asker(writer, prompt(schema), budget)
            self.width = parallel_units(writer)

    def units(self, events: list[Event]) -> list[Unit]:
        """Return the unit for the rules, followed by the writer's."""
        for_rules = Unit(whole_events_key("rules", events), tuple(events))
        if self._asker is None:
            return [for_rules]
        everything = list(self._prose(events))
        prose = list(filter(self._may_have_more, everything))
        is_remainder = any(each.taken for each in everything if not self._may_have_more(each))
        units = [for_rules]
        for unit in self._asker.chunks([each.utterance.passage for each in prose]):
            chunk = _Chunk(unit.material, _containing(prose, unit.material), is_remainder)
            units.append(Unit(_key_of(chunk), chunk))
        return units

    def build(self, unit: Unit) -> Part:
        """Return the facts of a unit. Of a writer's facts, only those that its passages bear out are kept."""
        if isinstance(unit.material, tuple) or self._asker is None:
            return Part(self._rules.facts(list(unit.material)))

        sources = list(map(Source, unit.material.passages))
        part = Part()
        for shown, triples in self._asker.ask(sources, _parse_triples, part.tally):
            prose = _containing(unit.material.prose, [source.passage for source in shown])
            for triple in dict.fromkeys(triples or ()):
                profile = self._rules.profiles.get(triple.predicate)
                item = ground_triple(triple, profile, prose) if profile else None
                if item:
                    part.items.append(item)
                    part.tally["model_items"] += 1
                else:
                    part.tally["rejected"] += 1
        part.tally.update(_count_coverage(part.items, sources))
        if unit.material.is_remainder or part.tally["filtered"]:
            part.tally["firm"] = 0  # The writer has not failed if it finds nothing in what is left, or never saw it.
        return part

    def forecast(self, unit: Unit) -> Forecast:
        """Estimate the cost of a unit as if each value in its passages became a fact. Rules cost nothing."""
        if isinstance(unit.material, tuple) or self._asker is None:
            return Forecast()
        facts = sum(len(Source(passage).facts) for passage in unit.material.passages)
        return Forecast(
            input=self._asker.prompt_size(unit.material.passages),
            output=_EMPTY_REPLY_TOKENS + _TOKENS_PER_FACT * facts,
            calls=1,
        )

    def _prose(self, events: list[Event]) -> Iterator[Prose]:
        reader = Reader(self._rules.profiles)
        for utterance in utterances_of(cut_into_passages(events)):
            taken = {reading.mention: reading.predicate for reading in reader.read(utterance) if reading.item}
            if _is_prose(utterance.passage):
                yield Prose(utterance, taken)

    def _may_have_more(self, prose: Prose) -> bool:
        """Return whether a writer's fact from this sentence could be accepted, beyond those of the rules."""
        line = prose.utterance.line
        profiles = self._rules.profiles.values()
        if not line.isascii() or any(profile.is_open or not profile.is_inferred for profile in profiles):
            return bool(stems(line, FILLER_WORDS))
        for mention in find_mentions(line):
            is_wanted = mention not in prose.taken and any(profile.takes(mention.kind) for profile in profiles)
            if is_wanted and prose.utterance.may_bear_out(mention.start, mention.end):
                return True
        return False


def _containing(prose: list[Prose], passages: Sequence[Passage]) -> list[Prose]:
    """Return the sentences that the passages are, or are pieces of."""
    starts: dict[int, list[int]] = {}
    for passage in passages:
        starts.setdefault(passage.event.position, []).append(passage.start)
    containing = []
    for each in prose:
        sentence = each.utterance.passage
        if any(sentence.start <= start < sentence.end for start in starts.get(sentence.event.position, ())):
            containing.append(each)
    return containing


def _key_of(chunk: _Chunk) -> str:
    """Return a key that covers the questions and replies too, since the facts depend on them and may cite them."""
    passages = list(chunk.passages)
    for utterance, _ in chunk.prose:
        passages += filter(None, (utterance.question, utterance.reply))
    return unit_key("chunk", [(passage.event.position, passage.start, passage.end) for passage in passages])


def prompt(schema: Schema) -> Prompt:
    """Return the prompt that asks a writer for the facts of this schema."""
    predicates = []
    for name, predicate in schema.predicates.items():
        if predicate.description:
            predicates.append(f"{name} ({predicate.description})")
        else:
            predicates.append(name)
    instructions = prompt_file("kg")["instructions"] + ", ".join(predicates)

    examples = []
    for example in schema.examples:
        facts = [Triple(*fact)._asdict() for fact in example.facts]
        reply = json.dumps({"facts": facts}, ensure_ascii=False)
        examples.append((example.text, reply))
    return Prompt(few_shot_messages(instructions, examples), _render, growth=4, schema=schema.reply_format())


def _is_prose(passage: Passage) -> bool:
    return passage.event.role != "tool" or not passage.text.startswith(("{", "["))


def _render(passage: Passage) -> str:
    # Small models take a role prefix for the subject, so only a speaker's own name is shown.
    event = passage.event
    if event.name and event.role != "tool":
        return f"{event.name}: {passage.line}"
    return passage.line


def _parse_triples(reply: str) -> list[Triple]:
    """Return the facts in a writer's reply. Raise ValueError unless it is valid JSON of the right shape.

    Some servers ignore the reply's schema, so it is checked here all the same.
    """
    # json-repair (0.64) must not be used here. Even in strict mode, it reads a reply that breaks off inside
    # "QX-7F3K" as a fact about "QX-7F", and both `{"facts":[` and "I cannot help []" as "there are no facts".
    unwrapped = _WRAPPED_JSON.sub(r"\1", reply, count=1)
    try:
        facts = json.loads(unwrapped)
        if isinstance(facts, dict):
            facts = facts["facts"]
        rows = [(fact["subject"], fact["predicate"], fact["object"]) for fact in facts]
    except (KeyError, TypeError, RecursionError) as error:
        raise ValueError("not a list of facts") from error

    triples = []
    for row in rows:
        if not all(type(field) in (str, int, float) for field in row):
            raise ValueError("a fact is not three texts")
        subject, predicate, value = map(str, row)
        triples.append(Triple(subject.strip(), predicate, value.strip().rstrip(".,")))
    return triples


def _count_coverage(items: list[Item], sources: list[Source]) -> Counter[str]:
    """Count the values in the passages, and those of them that are the subject or object of a fact."""
    terms = []
    for item in items:
        if item.fact:
            subject, _, value = item.fact
            terms += [subject, value]
    extracted = Contents(" ; ".join(terms))

    counts = Counter(firm=0, facts=0, facts_by_model=0)
    for source in sources:
        counts["firm"] += source.is_firm
        counts["facts"] += len(source.facts)
        counts["facts_by_model"] += sum(extracted.has(fact.value) for fact in source.facts)
    return counts
