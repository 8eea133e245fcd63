"""Notes. A model writes them; what it misses is asked for again, then quoted; what it invents is rejected."""

from collections.abc import Sequence

import regex

from sourcekeep.ledger.histories.events import Event
from sourcekeep.repair.builders.asking import Asker, Prompt
from sourcekeep.repair.builders.grounding import Source, Text, keeps, support
from sourcekeep.repair.builders.items import Cited, Item, Part
from sourcekeep.repair.builders.kg_rules import speaker_of
from sourcekeep.repair.builders.kg_schema import USER
from sourcekeep.repair.builders.passages import Passage, passages
from sourcekeep.repair.builders.protocol import Forecast, Unit, unit_key
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.prompt_files import prompt_file
from sourcekeep.repair.models.protocols import Writer

_DRESSING = regex.compile(r"(?i)^\s*(?:(?:[-*•]|\d{1,2}[.)])\s+)?(?:(?:note|fact|user|assistant|tool|system)\s*:\s*)*")
_DANGLING = regex.compile(r"(?i)(?:it|this|that) ")
_SERVICE = regex.compile(r"(?i)\b(?:please|let me|I|feel free)\b")
_THINKING = regex.compile(r"(?s)^\s*<think>.*?</think>")
_WORDY = regex.compile(r"\w")
_ROLE_WEIGHTS = {"user": 0.2, "assistant": 0.1}
_REDUNDANT = 0.5  # the weight of a note that a quote says better


class ExtractiveNotes:
    """Verbatim sentences: those with a value, and the user's other statements."""

    width = 1

    def units(self, events: list[Event]) -> list[Unit]:
        return [Unit(unit_key("all", ((event.position, 0, 0) for event in events)), events)]

    def build(self, unit: Unit) -> Part:
        part = Part()
        for source in map(Source, passages(unit.material)):
            facts = len({value.key for value in source.values})  # as many as `source.facts`, which is slower
            part.tally["facts"] += facts
            part.tally["facts_quoted"] += facts
            if facts or (source.passage.event.role == "user" and _states_something(source)):
                part.items += _quotes(source, joined=False)
        return part

    def forecast(self, unit: Unit) -> Forecast:
        return Forecast()


class ModelNotes:
    def __init__(self, writer: Writer, budget: Budget):
        self.width = writer.spec.concurrency * (1 if writer.spec.remote else 2)  # so that a local batch is always full
        self._first, self._again = (Asker(writer, prompt(again=again), budget) for again in (False, True))

    def units(self, events: list[Event]) -> list[Unit]:
        return self._again.chunks(passages(events))

    def build(self, unit: Unit) -> Part:
        sources = list(map(Source, unit.material))
        part = Part()
        notes: dict[str, tuple[Text, list[Source]]] = {}

        def missed(source: Source) -> int:
            return sum(not any(keeps(note, fact) for note, _ in notes.values()) for fact in source.facts)

        wanted = sources
        for asker in (self._first, self._again):
            for shown, lines in asker.ask(wanted, note_lines, part.tally) if wanted else ():
                for note in map(Text, lines):
                    if supporting := support(note, shown):
                        notes.setdefault(note.text.casefold(), (note, supporting))
                    else:
                        part.tally["rejected"] += 1
            wanted = list(filter(missed, sources))
        facts, quoted = sum(len(source.facts) for source in sources), sum(map(missed, wanted))
        part.tally["firm"] = sum(source.firm for source in sources)
        part.tally.update(facts=facts, facts_by_model=facts - quoted, facts_quoted=quoted, model_items=len(notes))
        part.items += [
            _note(note, supporting, wanted) for note, supporting in notes.values() if _useful(note, supporting, wanted)
        ]
        part.items += [quote for source in wanted for quote in _quotes(source, joined=True)]
        return part

    def forecast(self, unit: Unit) -> Forecast:
        """As if each sentence with a value became a note, and half of them had to be asked for again."""
        with_facts = [passage for passage in unit.material if Source(passage).facts]
        first, again = self._first.prompt_size(unit.material), self._again.prompt_size(with_facts) if with_facts else 0
        return Forecast(first + again // 2, self._again.size(with_facts) * 3 // 2, 1 + bool(with_facts))


def prompt(*, again: bool) -> Prompt:
    file = prompt_file("notes")
    messages = [{"role": "system", "content": " ".join([file["instructions"], *([file["again"]] if again else [])])}]
    for example in file["examples"]:
        messages += [
            {"role": "user", "content": example["conversation"]},
            {"role": "assistant", "content": example["notes"]},
        ]
    return Prompt(messages, _render, growth=1.25)


def _render(passage: Passage) -> str:
    event = passage.event
    return f"{event.name if event.name and event.role != 'tool' else event.role}: {passage.line}"


def note_lines(reply: str) -> list[str]:
    lines = (_DRESSING.sub("", line).strip() for line in _THINKING.sub("", reply).splitlines())
    return list(filter(_WORDY.search, lines))


def _cited(sources: Sequence[Source]) -> list[Cited]:
    events = [
        p.event for source in sources for p in (source.passage.lead if source.needs_lead else None, source.passage) if p
    ]
    return sorted(set(map(Cited.of, events)))


def _weight(text: Text, source: Source) -> float:
    asks = 0.6 if text.text.endswith("?") else 0.0
    return max(0.0, text.weight - asks) + _ROLE_WEIGHTS.get(source.passage.event.role, 0.0)


def _topic(text: Text, source: Source) -> str:
    """Keep what another speaker says of themselves from superseding the subject's notes."""
    speaker = speaker_of(source.passage) if text.topic and source.passage.event.name else None
    return text.topic if speaker in (USER, None) else f"{speaker}: {text.topic}"


def _useful(note: Text, supporting: list[Source], quoted: list[Source]) -> bool:
    """Not a loose retelling of a sentence that is quoted, a dangling fragment, or the assistant's pleasantries."""
    if any(keeps(note, fact) for source in supporting for fact in source.facts):
        return True
    if all(source in quoted for source in supporting) or _DANGLING.match(note.text):
        return False
    return len(note.stems) > 1 and any(map(_states_something, supporting))


def _states_something(source: Source) -> bool:
    event = source.passage.event
    polite = event.role != "user" and not event.name and (len(source.stems) < 4 or _SERVICE.search(source.text))
    return len(source.stems) > 1 and not source.text.endswith("?") and not polite


def _note(note: Text, supporting: list[Source], quoted: list[Source]) -> Item:
    if all(source in quoted for source in supporting):
        return Item("model", _cited(supporting), note.text, weight=min(_REDUNDANT, note.weight))
    weight = max(
        _weight(note, supporting[0]), *(_weight(s, s) for s in supporting if any(keeps(note, f) for f in s.facts)), 0
    )
    return Item("model", _cited(supporting), note.text, weight=weight, topic=_topic(note, supporting[0]))


def _quotes(source: Source, *, joined: bool) -> list[Item]:
    """A bare answer comes with its question: in the same note if `joined`, or else in the note before."""
    passage, lead, weight = source.passage, source.passage.lead, _weight(source, source)
    if lead is None or not source.needs_lead:
        return [Item("quoted", _cited([source]), passage.text, weight=weight, topic=_topic(source, source))]
    if lead.event is passage.event:
        return [Item("quoted", _cited([source]), passage.event.text[lead.start : passage.end], weight=weight)]
    if joined:
        return [Item("quoted", _cited([source]), f"{lead.text} {passage.text}", weight=weight)]
    return [Item("quoted", [Cited.of(each.event)], each.text, weight=weight) for each in (lead, passage)]
