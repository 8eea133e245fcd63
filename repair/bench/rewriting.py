"""The rewrite of notes without their source, which a repair is compared with. Nothing else may use it: it can bring
back no fact that the notes lack, and nothing checks what it invents."""

from collections import Counter
from dataclasses import replace

from sourcekeep.ledger.histories.events import Event
from sourcekeep.repair.bench.meter import Account
from sourcekeep.repair.bench.workfolder import Work
from sourcekeep.repair.builders.asking import Asker, Prompt
from sourcekeep.repair.builders.grounding import Source
from sourcekeep.repair.builders.notes import note_lines
from sourcekeep.repair.builders.passages import passages
from sourcekeep.repair.builders.protocol import Unit
from sourcekeep.repair.models import catalogue, workers
from sourcekeep.repair.models.prompt_files import prompt_file
from sourcekeep.repair.models.specs import ModelSpec
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.text.words import words

Line = tuple[int, str]  # a new note, after the position of the old one that it is most like


class Rewriter:
    def __init__(self, spec: ModelSpec, work: Work, account: Account):
        self._spec, self._work, self._account = spec, work, account
        budget = account.budget
        self._asker = workers.run_one(lambda: Asker(catalogue.writer(spec), _prompt(), budget), budget)

    def rewrite(self, subject: str, notes: list[Entry]) -> list[Line]:
        said = [Event(at, at, "", "user", None, note.text, None, 0.0, None, "", b"") for at, note in enumerate(notes)]
        units = {f"chunk/{subject}/{unit.key}": unit for unit in self._asker.chunks(passages(said))}
        todo = [key for key in units if key not in self._work.done]
        width, budget = self._spec.concurrency, self._account.budget
        for ready in workers.run_all(lambda key: self._lines_of(units[key]), todo, width, budget):
            if ready:
                self._account.keep(dict(ready))
        return [(at, text) for key in units for at, text in self._work.done[key]]

    def _lines_of(self, unit: Unit) -> list[Line]:
        """A note for which no reply is usable stays as it was."""
        sources = list(map(Source, unit.material))
        lines: list[Line] = []
        for shown, written in self._asker.ask(sources, note_lines, Counter()):
            lines += [(_most_like(text, list(shown)), text) for text in written]
            answered = {source.passage.event.position for source in shown}
            sources = [source for source in sources if source.passage.event.position not in answered]
        lines += [(source.passage.event.position, source.passage.text) for source in sources]
        return sorted(lines, key=lambda line: line[0])


def as_entries(notes: list[Entry], lines: list[Line]) -> list[Entry]:
    """A new note keeps the date and status of the old one, so that only the wording is compared."""
    return [replace(notes[at], text=text) for at, text in lines]


def _most_like(text: str, shown: list[Source]) -> int:
    said = set(words(text))

    def likeness(source: Source) -> float:
        other = set(words(source.text))
        return len(said & other) / max(1, len(said | other))

    return max(shown, key=likeness).passage.event.position


def _prompt() -> Prompt:
    file = prompt_file("rewrite")
    turns = [(role, each[key]) for each in file["examples"] for role, key in (("user", "old"), ("assistant", "new"))]
    messages = [{"role": role, "content": text} for role, text in [("system", file["instructions"]), *turns]]
    return Prompt(messages, lambda passage: passage.line, growth=1.5)
