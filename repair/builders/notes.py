"""Build notes, with a writer or by quoting.

What a writer invents is rejected. What it misses is asked for again, and quoted if it is missed again. A chunk that
its provider will not take is quoted, as it would be with no writer.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import regex

from sourcekeep.ledger.histories.events import Event
from sourcekeep.repair.builders.analysis import Source, Text
from sourcekeep.repair.builders.asking import Asker, Prompt, few_shot_messages, parallel_units
from sourcekeep.repair.builders.attribution import REPORTS_SPEECH
from sourcekeep.repair.builders.grounding import keeps_fact, supporting_sources
from sourcekeep.repair.builders.items import ENDING, Category, Cited, Item, Part, Stated
from sourcekeep.repair.builders.kg_schema import USER
from sourcekeep.repair.builders.note_facts import NoteFacts
from sourcekeep.repair.builders.passages import Passage, cut_into_passages
from sourcekeep.repair.builders.protocol import Forecast, Unit, whole_events_key
from sourcekeep.repair.builders.speakers import implied_subject
from sourcekeep.repair.builders.topics import category_of, topic_of
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.prompt_files import prompt_file
from sourcekeep.repair.models.protocols import Writer

# A bullet, a number or a label such as "Note:" that a writer puts before a note.
_LINE_PREFIX = regex.compile(
    r"(?i)^\s*(?:(?:[-*•]|\d{1,2}[.)])\s+)?(?:(?:note|fact|user|assistant|tool|system)\s*:\s*)*"
)
_DANGLING_PRONOUN = regex.compile(r"(?i)(?:it|(?:this|that)(?= (?:is|was|will|would|has|\w+s)\b)) ")
_SERVICE_PHRASE = regex.compile(r"(?i)\b(?:please|let me|I|feel free)\b")
_WORD_CHARACTER = regex.compile(r"\w")
_ROLE_WEIGHTS = {"user": 0.2, "assistant": 0.1}
_QUESTION_PENALTY = 0.6
_CATEGORY_WEIGHT = 2.5  # the least that a deadline, an owner, a decision or a task weighs
_ANSWER_WEIGHT = 1.5  # the least that a short answer weighs, with its question
_FIRST_PERSON = regex.compile(r"\b(?:I|[Mm]y)\b")
_REDUNDANT_WEIGHT = 0.5  # the most that a note weighs if a quote says it better


class _Note(NamedTuple):
    """A writer's note that has been checked, with the passages that bear it out."""

    text: Text
    sources: list[Source]


class ExtractiveNotes:
    """Builds notes without a model. It quotes what must be kept, and the user's other statements."""

    width = 1

    def units(self, events: list[Event]) -> list[Unit]:
        """Return one unit for the whole segment."""
        return [Unit(whole_events_key("all", events), events)]

    def build(self, unit: Unit) -> Part:
        """Return the quotes from a unit's events."""
        part = Part()
        to_quote = []
        passages = cut_into_passages(unit.material)
        note_facts = NoteFacts(passages)
        for passage in passages:
            source = Source(passage)
            facts = len({value.key for value in source.values})  # As many as `source.facts`, which is slower.
            part.tally["facts"] += facts
            part.tally["facts_quoted"] += facts
            if facts or _is_worth_quoting(source, note_facts):
                to_quote.append(source)
        part.items = _quotes(to_quote, note_facts)
        return part

    def forecast(self, unit: Unit) -> Forecast:
        """Return no cost, since no model is called."""
        return Forecast()


class ModelNotes:
    """Builds notes with a writer."""

    def __init__(self, writer: Writer, budget: Budget):
        self.width = parallel_units(writer)
        self._first_asker = Asker(writer, prompt(again=False), budget)
        self._second_asker = Asker(writer, prompt(again=True), budget)

    def units(self, events: list[Event]) -> list[Unit]:
        """Return chunks of passages that fit beside the second prompt, which is the longer one."""
        return self._second_asker.chunks(cut_into_passages(events))

    def build(self, unit: Unit) -> Part:
        """Return the writer's valid notes, followed by a quote of each passage with a fact that they lack."""
        sources = list(map(Source, unit.material))
        part = Part()
        notes: dict[str, _Note] = {}  # by text, so that a repeated note is kept once
        lacking: list[Source] = []
        filtered: list[Source] = []

        to_ask = sources
        for asker in (self._first_asker, self._second_asker):
            if not to_ask:
                break
            for shown, lines in asker.ask(to_ask, note_lines, part.tally):
                if lines is None:
                    filtered += [source for source in sources if _overlaps_any(source, shown)]
                    continue
                for line in lines:
                    text = Text(line)
                    supporting = supporting_sources(text, sources)
                    if supporting:
                        notes.setdefault(line.casefold(), _Note(text, supporting))
                    else:
                        part.tally["rejected"] += 1
            lacking = [source for source in sources if _is_missed(source, notes.values())]
            to_ask = [source for source in lacking if source not in filtered]

        note_facts = NoteFacts(unit.material)
        noted = {source for note in notes.values() for source in note.sources}
        uncovered = [
            source
            for source in sources
            if source in lacking
            or (source in filtered and _is_worth_quoting(source, note_facts))
            or (source not in noted and _ends_something(source, note_facts))
        ]
        for note in notes.values():
            if _is_useful(note, quoted=uncovered):
                part.items.append(_note_item(note, note_facts, quoted=uncovered))
        part.items += _quotes(uncovered, note_facts)

        facts = sum(len(source.facts) for source in sources)
        missed = sum(_count_missed(source, notes.values()) for source in uncovered)
        part.tally.update(
            firm=sum(source.is_firm for source in sources if source not in filtered),
            facts=facts,
            facts_by_model=facts - missed,
            facts_quoted=missed,
            model_items=len(notes),
        )
        return part

    def forecast(self, unit: Unit) -> Forecast:
        """Estimate the cost as if each sentence with a value became a note, and half had to be asked for again."""
        first_prompt = self._first_asker.prompt_size(unit.material)
        with_facts = [passage for passage in unit.material if Source(passage).facts]
        if not with_facts:
            return Forecast(input=first_prompt, calls=1)
        second_prompt = self._second_asker.prompt_size(with_facts)
        note_tokens = self._second_asker.size(with_facts)
        return Forecast(input=first_prompt + second_prompt // 2, output=note_tokens * 3 // 2, calls=2)


def prompt(*, again: bool) -> Prompt:
    """Return the prompt that asks for notes. With `again`, it is the one for passages that the writer has missed."""
    file = prompt_file("notes")
    instructions = file["instructions"]
    if again:
        instructions += " " + file["again"]
    examples = [(example["conversation"], example["notes"]) for example in file["examples"]]
    return Prompt(few_shot_messages(instructions, examples), _render, growth=1.25)


def note_lines(reply: str) -> list[str]:
    """Return the notes in a writer's reply, one for each line, without bullets or labels."""
    notes = []
    for line in reply.splitlines():
        note = _LINE_PREFIX.sub("", line).strip()
        if _WORD_CHARACTER.search(note):
            notes.append(note)
    return notes


def _render(passage: Passage) -> str:
    event = passage.event
    if event.name and event.role != "tool":
        return f"{event.name}: {passage.line}"
    return f"{event.role}: {passage.line}"


def _overlaps_any(source: Source, others: Sequence[Source]) -> bool:
    """Return whether a passage was among the others, whole or in part."""
    passage = source.passage
    same_event = [other.passage for other in others if other.passage.event is passage.event]
    return any(other.start < passage.end and passage.start < other.end for other in same_event)


def _is_worth_quoting(source: Source, note_facts: NoteFacts) -> bool:
    """Return whether a passage that no writer reads is kept even if it has no value."""
    is_users_statement = source.passage.event.role == "user" and _states_something(source)
    return is_users_statement or _must_be_noted(source) or _ends_something(source, note_facts)


def _must_be_noted(source: Source) -> bool:
    """Return whether a passage matters even if it has no value: it has a category, or is a short answer."""
    return source.is_short_answer or (len(source.stems) > 1 and category_of(source.text) is not None)


def _ends_something(source: Source, note_facts: NoteFacts) -> bool:
    """Return whether the passage may close an earlier note, as "I have booked the venue" does."""
    return any(stated.topic == ENDING for stated in note_facts.of([source]))


def _is_missed(source: Source, notes: Collection[_Note]) -> bool:
    """Return whether the notes lack a fact of the passage, or leave out a passage that must be noted."""
    if _count_missed(source, notes):
        return True
    return _must_be_noted(source) and not any(source in note.sources for note in notes)


def _count_missed(source: Source, notes: Collection[_Note]) -> int:
    """Count the facts of a passage that no note keeps."""
    missed = 0
    for fact in source.facts:
        if not any(keeps_fact(note.text, fact) for note in notes):
            missed += 1
    return missed


def _sources_of_kept_facts(note: _Note) -> list[Source]:
    """Return those of a note's passages from which it keeps at least one fact."""
    return [source for source in note.sources if _count_missed(source, [note]) < len(source.facts)]


def _is_redundant(note: _Note, quoted: list[Source]) -> bool:
    return all(source in quoted for source in note.sources)


def _is_useful(note: _Note, quoted: list[Source]) -> bool:
    """Return False for a piece of a quoted sentence, a dangling fragment or a pleasantry."""
    if _sources_of_kept_facts(note):
        return True
    adds_no_word = note.text.terms <= set().union(*(source.answer_terms for source in note.sources))
    if adds_no_word and _is_redundant(note, quoted):
        return False
    if any(map(_must_be_noted, note.sources)):
        return True
    if _DANGLING_PRONOUN.match(note.text.text):
        return False
    if len(note.text.stems) < 2:
        return False
    if any(map(_states_something, note.sources)):
        return True
    # A user's question bears out a note that says it was asked, or one on what they said of themselves in it.
    questions = [source.text for source in note.sources if source.passage.event.role == "user" and "?" in source.text]
    return any(REPORTS_SPEECH.search(note.text.text) or _FIRST_PERSON.search(question) for question in questions)


def _states_something(source: Source) -> bool:
    """Return whether the passage is a statement with some content, and not a question or an agent's pleasantry."""
    if len(source.stems) < 2 or source.text.endswith("?"):
        return False
    event = source.passage.event
    if event.role == "user" or event.name:
        return True
    return len(source.stems) >= 4 and not _SERVICE_PHRASE.search(source.text)


def _note_item(note: _Note, note_facts: NoteFacts, quoted: list[Source]) -> Item:
    """Return the note as an item. It weighs at least as much as any passage whose fact it keeps."""
    text = note.text
    cited = _cite(note.sources)
    dated = _with_dates(text.text, note.sources)
    first_source = note.sources[0]
    # A writer's "will" and "needs to" are no surer than the speaker's own words, so the passages decide.
    category = next(filter(None, map(_category, note.sources)), None)
    topic = _topic(text, first_source, category)
    stated = tuple(fact for fact in note_facts.of(note.sources) if _has_object(text, fact))
    if _is_redundant(note, quoted):
        return Item("model", cited, dated, weight=min(_REDUNDANT_WEIGHT, text.weight), topic=topic, stated=stated)
    weight = _weight(text, first_source, category)
    for source in _sources_of_kept_facts(note):
        weight = max(weight, _weight(source, source, category))
    return Item("model", cited, dated, weight=weight, topic=topic, category=category, stated=stated)


def _has_object(note: Text, fact: Stated) -> bool:
    return note.terms.issuperset(Text(fact.object).terms)


def _quotes(sources: list[Source], note_facts: NoteFacts) -> list[Item]:
    """Return a quote of each passage, but for a question that is quoted with its answer."""
    answered: set[tuple[int, int]] = set()
    for source in sources:
        lead = source.needed_lead
        if lead and lead.event is not source.passage.event:  # A lead may be two sentences.
            answered.update((lead.event.position, offset) for offset in (lead.start, lead.end))

    quotes = []
    for source in sources:
        passage = source.passage
        if answered.isdisjoint((passage.event.position, offset) for offset in (passage.start, passage.end)):
            quotes.append(_quote(source, note_facts.of([source])))
    return quotes


def _quote(source: Source, stated: tuple[Stated, ...]) -> Item:
    """Return the passage, word for word, as a note. An answer that needs its question comes after it."""
    passage = source.passage
    lead = source.needed_lead
    text: Text = source
    quote = passage.text
    if lead:
        quote = f"{lead.text} {passage.text}"
        if lead.event is passage.event:
            quote = passage.event.text[lead.start : passage.end]
        text = Text(f"{lead.line} {passage.line}")
    category = _category(source)
    weight = _weight(source, source, category)
    if lead and lead.event is not passage.event:  # The question's values are kept here alone.
        weight = max(weight, _weight(text, source, category))
    topic = _topic(text, source, category)
    dated = _with_dates(quote, [source])
    return Item("quoted", _cite([source]), dated, weight=weight, topic=topic, category=category, stated=stated)


def _with_dates(note: str, sources: Sequence[Source]) -> str:
    """Return the note, followed by the date for each relative date that it has from its passages."""
    dates = {}
    for source in sources:
        for phrase, date in source.relative_dates:
            if phrase.lower() in note.lower():
                dates[phrase.lower()] = f"{phrase}: {date}"
    if not dates:
        return note
    return f"{note} ({'; '.join(dates.values())})"


def _category(source: Source) -> Category | None:
    """Return the category of a passage. A bare value has that of its question, and an accepted offer is a decision."""
    if source.accepts_offer:
        return "decision"
    lead = source.needed_lead
    if lead and source.values:
        return category_of(f"{lead.line} {source.text}")
    return category_of(source.text)


def _cite(sources: Sequence[Source]) -> list[Cited]:
    """Return the events of the passages and of the leads that they need, in order."""
    cited = set()
    for source in sources:
        for passage in source.with_lead():
            cited.add(Cited.of(passage.event))
    return sorted(cited)


def _weight(text: Text, source: Source, category: Category | None) -> float:
    """Return the claim to room under the size cap of a text that was drawn from `source`."""
    weight = text.weight
    if category:
        weight = max(weight, _CATEGORY_WEIGHT)
    elif source.is_short_answer:
        weight = max(weight, _ANSWER_WEIGHT)
    if text.text.endswith("?"):
        weight = max(0.0, weight - _QUESTION_PENALTY)
    return weight + _ROLE_WEIGHTS.get(source.passage.event.role, 0.0)


def _topic(text: Text, source: Source, category: Category | None) -> str:
    """Return the topic of a text that was drawn from `source`.

    What another speaker says of themselves gets their name, so that it does not supersede the subject's notes. An
    owner, and a date or a choice that is not the speaker's own, is the same whoever states it.
    """
    if source.declines:
        return ""
    topic = topic_of(text, category, own_words=source if source.needs_lead else None)
    if topic in ("", ENDING) or not source.passage.event.name:
        return topic
    is_shared = ":" in topic and (category == "owner" or not _FIRST_PERSON.search(source.text))
    person = implied_subject(source.passage)
    if is_shared or person in (USER, None):
        return topic
    return f"{topic} @{'_'.join(str(person).split())}"
