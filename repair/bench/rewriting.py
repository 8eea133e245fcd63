"""Rewrite notes without their source, as the baseline that the benchmark compares a repair with.

Nothing else may use this: it can bring back no fact that the notes lack, and nothing checks what it invents.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from sourcekeep.ledger.histories.events import Event
from sourcekeep.repair.bench.meter import Account
from sourcekeep.repair.bench.workfolder import Work
from sourcekeep.repair.builders.analysis import Source
from sourcekeep.repair.builders.asking import Asker, Prompt, few_shot_messages
from sourcekeep.repair.builders.notes import note_lines
from sourcekeep.repair.builders.passages import cut_into_passages
from sourcekeep.repair.builders.protocol import Unit
from sourcekeep.repair.models import catalogue, workers
from sourcekeep.repair.models.prompt_files import prompt_file
from sourcekeep.repair.models.specs import ModelSpec
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.text.words import words

# The position of the old note that a new one is most like, and the new text. It is saved as a JSON array.
NewNote = tuple[int, str]


class Rewriter:
    """Has one writer reword notes. Each chunk's result is saved, so that a later run does not pay for it again."""

    def __init__(self, spec: ModelSpec, work: Work, account: Account):
        self._spec = spec
        self._work = work
        self._account = account
        budget = account.budget
        self._asker = workers.run_one(lambda: Asker(catalogue.writer(spec), _prompt(), budget), budget)

    def rewrite(self, subject: str, notes: list[Entry]) -> list[NewNote]:
        """Return one subject's notes in the writer's words, in the order of the old ones."""
        events = [_as_event(position, note) for position, note in enumerate(notes)]
        chunks = self._asker.chunks(cut_into_passages(events))
        units = {f"chunk/{subject}/{unit.key}": unit for unit in chunks}
        unwritten = [key for key in units if key not in self._work.done]

        def rewrite_chunk(key: str) -> list[NewNote]:
            return self._rewrite_unit(units[key])

        for finished in workers.run_all(rewrite_chunk, unwritten, self._spec.concurrency, self._account.budget):
            if finished:
                self._account.keep(dict(finished))

        new_notes = []
        for key in units:
            for position, text in self._work.done[key]:
                new_notes.append((position, text))
        return new_notes

    def _rewrite_unit(self, unit: Unit) -> list[NewNote]:
        """Return the new notes of one chunk. A note for which no reply is usable stays as it was."""
        sources = list(map(Source, unit.material))
        new_notes: list[NewNote] = []
        answered: set[int] = set()
        for shown, lines in self._asker.ask(sources, note_lines, Counter()):
            if lines is None:
                continue
            answered.update(source.passage.event.position for source in shown)
            for line in lines:
                new_notes.append((_position_most_like(line, shown), line))
        for passage in unit.material:
            if passage.event.position not in answered:
                new_notes.append((passage.event.position, passage.text))
        return sorted(new_notes, key=lambda note: note[0])


def as_entries(notes: list[Entry], new_notes: list[NewNote]) -> list[Entry]:
    """Return the new notes with the date and status of the old ones, so that only the wording is compared."""
    return [replace(notes[position], text=text) for position, text in new_notes]


def _as_event(position: int, note: Entry) -> Event:
    """Wrap a note in an event, which is what passages are cut from."""
    return Event(
        seq=position,
        position=position,
        id="",
        role="user",
        name=None,
        text=note.text,
        claimed_time=None,
        recorded=0.0,
        corrects=None,
        format="",
        original=b"",
    )


def _position_most_like(text: str, shown: Sequence[Source]) -> int:
    """Return the position of the old note whose words overlap most with those of the text."""
    new_words = set(words(text))

    def jaccard_similarity(source: Source) -> float:
        old_words = set(words(source.text))
        return len(new_words & old_words) / max(1, len(new_words | old_words))

    closest = max(shown, key=jaccard_similarity)
    return closest.passage.event.position


def _prompt() -> Prompt:
    file = prompt_file("rewrite")
    examples = [(example["old"], example["new"]) for example in file["examples"]]
    messages = few_shot_messages(file["instructions"], examples)
    return Prompt(messages, render=lambda passage: passage.line, growth=1.5)
