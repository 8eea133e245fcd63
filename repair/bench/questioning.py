"""Put one history's questions to one reader."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sourcekeep.repair.bench.meter import Account
from sourcekeep.repair.bench.workfolder import Work
from sourcekeep.repair.models import catalogue, workers
from sourcekeep.repair.models.protocols import TooLong
from sourcekeep.repair.models.specs import ModelSpec
from sourcekeep.repair.quality.probes import Probe
from sourcekeep.repair.recall import answering, context
from sourcekeep.repair.recall.answering import Reader
from sourcekeep.repair.recall.views import ItemView
from sourcekeep.repair.stores import recipes

_UNBOUNDED = 10**9


@dataclass(frozen=True)
class Marks:
    """How one reader did on one history."""

    right: list[bool] = field(default_factory=list)  # by probe; empty if the history did not fit
    retrieved: int = 0  # probes whose answer was in what the reader was given
    empty: int = 0  # replies that were empty or cut off
    by_vectors: int | None = None  # of an index: probes whose answer its vectors alone would have retrieved
    did_not_fit: str | None = None
    needs: int = 0  # the context in which it would have


class Questioner:
    """The same prompt is paid for once, in whichever run and on whichever memory it comes up."""

    def __init__(self, spec: ModelSpec, work: Work, account: Account):
        self._spec, self._work, self._account = spec, work, account

    def on_hits(self, probes: Sequence[Probe], given: Sequence[list[ItemView]]) -> Marks:
        return self._mark(probes, given, answering.CONTEXT_TOKENS)

    def on_whole(self, probes: Sequence[Probe], given: Sequence[list[ItemView]]) -> Marks:
        """A reader leaves out what it has no room for, so such a history is not put to it."""
        has = workers.run_one(lambda: catalogue.writer(self._spec).context_tokens, self._account.budget)
        if (size := context.frame(given[0], _UNBOUNDED).tokens) > answering.room(has):
            needs = answering.context_for(size)
            why = f"the longest needs context_tokens of {needs:,}, and '{self._spec.name}' has {has:,}"
            return Marks(did_not_fit=why, needs=needs)
        try:
            return self._mark(probes, given, _UNBOUNDED)
        except TooLong:
            return Marks(did_not_fit=f"the server of '{self._spec.name}' refused the prompt as too long")

    def _mark(self, probes: Sequence[Probe], given: Sequence[list[ItemView]], room: int) -> Marks:
        asked = [(probe.question, items) for probe, items in zip(probes, given, strict=True)]
        keys = [self._key(*each) for each in asked]
        todo = {key: each for key, each in zip(keys, asked, strict=True) if key not in self._work.done}
        if todo:
            budget = self._account.budget
            reader = workers.run_one(lambda: Reader(self._spec, budget), budget)
            width = self._spec.concurrency
            for ready in workers.run_all(lambda key: reader.ask(*todo[key], room).text, todo, width, budget):
                if ready:
                    self._account.keep(dict(ready))
        replies = [self._work.done[key] for key in keys]
        return Marks(
            [probe.accepts(reply) for probe, reply in zip(probes, replies, strict=True)],
            sum(any(probe.answer in item.text for item in items) for probe, items in zip(probes, given, strict=True)),
            sum(not reply.strip() for reply in replies),
        )

    def _key(self, question: str, items: list[ItemView]) -> str:
        shown = [(item.time[:10], item.speaker, item.text, item.status) for item in items]
        return f"reply/{recipes.fingerprint([self._spec.name, question, shown])}"
