"""Ask one reader the questions of one history, and mark its replies."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sourcekeep import results
from sourcekeep.repair.bench.meter import Account
from sourcekeep.repair.bench.workfolder import Work
from sourcekeep.repair.models import catalogue, workers
from sourcekeep.repair.models.protocols import TooLong
from sourcekeep.repair.models.specs import ModelSpec
from sourcekeep.repair.quality.probe import Probe
from sourcekeep.repair.recall import answering, context
from sourcekeep.repair.recall.answering import Reader
from sourcekeep.repair.stores import recipes

_UNBOUNDED_TOKENS = 10**9


@dataclass(frozen=True)
class Marks:
    """How one reader did on one history."""

    right: list[bool] = field(default_factory=list)  # by probe; empty if the history did not fit
    retrieved: int = 0  # probes whose answer was in what the reader was given
    empty: int = 0  # replies that were empty or cut off
    by_vectors: int | None = None  # of an index: probes whose answer its vectors alone would have retrieved
    did_not_fit: str | None = None  # why the history was not put to the reader
    needs: int = 0  # the tokens of context in which it would have fitted


class _Question(NamedTuple):
    """A question, with the items that the reader is shown for it."""

    text: str
    items: list[results.Item]


class Questioner:
    """Questions one reader. The same prompt is paid for once, in whichever run and on whichever memory it comes up."""

    def __init__(self, spec: ModelSpec, work: Work, account: Account):
        self._spec = spec
        self._work = work
        self._account = account

    def on_hits(self, probes: Sequence[Probe], shown: Sequence[list[results.Item]]) -> Marks:
        """Mark the reader on search results. `shown` has the hits for each probe."""
        return self._mark(probes, shown, room=answering.CONTEXT_TOKENS)

    def on_whole(self, probes: Sequence[Probe], shown: Sequence[list[results.Item]]) -> Marks:
        """Mark the reader on a whole history, which `shown` has once for each probe.

        A reader leaves out what it has no room for, so a history that does not fit is not put to it.
        """
        name = self._spec.name
        context_tokens = workers.run_one(lambda: catalogue.writer(self._spec).context_tokens, self._account.budget)
        history_tokens = context.frame(shown[0], _UNBOUNDED_TOKENS).tokens
        if history_tokens > answering.max_recalled_tokens(context_tokens):
            needed = answering.context_tokens_needed(history_tokens)
            reason = f"the longest needs context_tokens of {needed:,}, and '{name}' has {context_tokens:,}"
            return Marks(did_not_fit=reason, needs=needed)
        try:
            return self._mark(probes, shown, room=_UNBOUNDED_TOKENS)
        except TooLong:
            return Marks(did_not_fit=f"the server of '{name}' refused the prompt as too long")

    def _mark(self, probes: Sequence[Probe], shown: Sequence[list[results.Item]], room: int) -> Marks:
        questions = [_Question(probe.question, items) for probe, items in zip(probes, shown, strict=True)]
        replies = self._replies(questions, room)
        right = []
        retrieved = 0
        for probe, items, reply in zip(probes, shown, replies, strict=True):
            right.append(probe.accepts(reply))
            if any(probe.answer in item.text for item in items):
                retrieved += 1
        empty = sum(not reply.strip() for reply in replies)
        return Marks(right, retrieved=retrieved, empty=empty)

    def _replies(self, questions: list[_Question], room: int) -> list[str]:
        """Return the reply to each question. The reader is asked only those that have no saved reply."""
        keys = [self._cache_key(question) for question in questions]
        unanswered = {}
        for key, question in zip(keys, questions, strict=True):
            if key not in self._work.done:
                unanswered[key] = question
        if unanswered:
            self._ask_and_save(unanswered, room)
        return [self._work.done[key] for key in keys]

    def _ask_and_save(self, questions: dict[str, _Question], room: int) -> None:
        budget = self._account.budget
        reader = workers.run_one(lambda: Reader(self._spec, budget), budget)

        def ask(key: str) -> str:
            question = questions[key]
            return reader.ask(question.text, question.items, room).text

        for finished in workers.run_all(ask, questions, self._spec.concurrency, budget):
            if finished:
                self._account.keep(dict(finished))

    def _cache_key(self, question: _Question) -> str:
        shown = []
        for item in question.items:
            date = item.time[:10]
            shown.append((date, item.speaker, item.text, item.status))
        prompt_hash = recipes.fingerprint([self._spec.name, question.text, shown])
        return f"reply/{prompt_hash}"
