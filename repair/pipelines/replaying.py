"""Replay subjects through a pipeline: give it one subject's batches, and take the items that it yields."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple

from sourcekeep.errors import SourcekeepError, Stopped
from sourcekeep.repair.builders.items import Item
from sourcekeep.repair.builders.protocol import Forecast
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.meter import Meter, Ticket
from sourcekeep.repair.models.specs import ModelSpec
from sourcekeep.repair.pipelines.batches import Batch
from sourcekeep.repair.pipelines.process import Channel, Message, PipelineFailed, Runner
from sourcekeep.repair.pipelines.specs import PipelineSpec
from sourcekeep.repair.pipelines.yielded import Malformed, Provenance

_MOST_ITEMS = 200_000  # for one subject
_MOST_BYTES = 256 << 20
_LONGEST_LOCATION = 200

# Guesses for an estimate, until the store has a run of its own to go by.
_PROMPT_TOKENS = 2000
_REPLY_TOKENS = 200
_BYTES_A_TOKEN = 4


class SubjectSource(NamedTuple):
    """All that a pipeline is shown of one subject."""

    subject: str
    batches: list[Batch]


class Replayed(NamedTuple):
    """What a pipeline made of one subject."""

    items: dict[int, list[Item]]  # by the id of their segment
    tokens: int
    replies: int = 0  # of its writers
    filtered: int = 0  # requests that a content filter refused, and that it went on without


class _Withdrawn(Exception):
    """The subject's source may no longer be used, or the build is over."""


class Replayer:
    """Replays subjects, on up to `width` threads at once. The first starts the pipeline, and `close` ends it."""

    def __init__(self, spec: PipelineSpec, models: Sequence[ModelSpec], budget: Budget):
        self.width = spec.concurrency
        self._spec = spec
        self._models = models
        self._budget = budget

        self._starting = threading.Lock()
        self._started: tuple[Meter, Runner] | None = None
        self._failure: SourcekeepError | None = None  # why it did not start
        self._cleanup = ExitStack()
        self._closed = threading.Event()

    def forecast(self, source: SubjectSource) -> Forecast:
        """Guess what a subject will take, as one call for each batch."""
        if not self._models:
            return Forecast()

        calls = len(source.batches)
        size = sum(len(event.text) for batch in source.batches for event in batch.events)
        return Forecast(size // _BYTES_A_TOKEN + calls * _PROMPT_TOKENS, calls * _REPLY_TOKENS, calls)

    def replay(self, source: SubjectSource, is_withdrawn: Callable[[], bool]) -> Replayed | None:
        """Return a subject's items, or None if their source was withdrawn meanwhile.

        Raise Stopped if the pipeline fails, or if any of its calls to a model did, whatever it reports.
        """
        if not source.batches:
            return Replayed({}, tokens=0)

        try:
            meter, runner = self._start()
        except _Withdrawn:
            return None

        with meter.ticket(is_withdrawn) as ticket, runner.fork() as connection:
            watchdog = _Watchdog(self._spec, self._budget, ticket)
            channel = Channel(self._spec, connection, watchdog.check)
            try:
                items = self._converse(channel, source, ticket, watchdog)
            except _Withdrawn:
                return None
            except Stopped as failure:
                if is_withdrawn():
                    return None
                if ticket.failure:  # That is why the pipeline failed.
                    raise ticket.failure from None
                if ticket.filtered and failure.code == "pipeline_failed":
                    refusal = ticket.filtered[-1]
                    raise Stopped(failure.code, f"{refusal.message} {failure.message}", refusal.next_step) from None
                raise
        return Replayed(items, ticket.tokens, ticket.replies, len(ticket.filtered))

    def close(self) -> None:
        """End the pipeline and its meter, for good."""
        self._closed.set()
        with self._starting:
            self._cleanup.close()

    def _start(self) -> tuple[Meter, Runner]:
        with self._starting:
            if self._closed.is_set():
                raise _Withdrawn
            if self._failure:
                raise self._failure
            if self._started is None:
                try:
                    self._started = self._launch()
                except SourcekeepError as failure:
                    self._failure = failure
                    raise
            return self._started

    def _launch(self) -> tuple[Meter, Runner]:
        self._budget.check_time()
        meter = self._cleanup.enter_context(closing(Meter(self._models, self._budget)))
        runner = self._cleanup.enter_context(closing(Runner(self._spec, meter.url, meter.run_key)))

        with meter.ticket(is_withdrawn=self._closed.is_set) as ticket:
            runner.load(_Watchdog(self._spec, self._budget, ticket).check)
        return meter, runner

    def _converse(
        self, channel: Channel, source: SubjectSource, ticket: Ticket, watchdog: "_Watchdog"
    ) -> dict[int, list[Item]]:
        """Answer the pipeline's messages until it has ended, and return its items."""
        untaken = iter(source.batches)
        provenance = Provenance(source.batches[0])
        items = defaultdict(list)
        count = 0

        channel.send({"subject": source.subject, "key": ticket.key})
        while "done" not in (message := channel.receive()):
            watchdog.note_progress()
            if "next" in message:
                channel.send({"batch": _take(untaken, provenance)})
                continue
            if "item" not in message:
                raise self._explain(message)

            count += 1
            if count > _MOST_ITEMS or channel.bytes_received > _MOST_BYTES:
                raise PipelineFailed(self._spec, f"yielded over {_MOST_ITEMS:,} items or 256 MiB for one subject")
            try:
                segment_id, item = provenance.to_item(message["item"])
            except Malformed as rule:
                raise PipelineFailed(self._spec, f"yielded a malformed item: {rule}") from None
            items[segment_id].append(item)

        if ticket.calls_in_flight:
            raise PipelineFailed(self._spec, "ended without waiting for a call to a model")
        watchdog.check()
        return items

    def _explain(self, ending: Message) -> PipelineFailed:
        spec = self._spec
        if "printed" in ending:
            advice = "remove the print; nothing that it writes is kept, since that may hold a person's words"
            return PipelineFailed(spec, "wrote to standard output", advice)
        if "not_json" in ending:
            return PipelineFailed(spec, "yielded a malformed item: it must hold only what JSON can")
        if "check_raised" in ending:
            return PipelineFailed(spec, f"failed its check, which raised {ending['check_raised'][:_LONGEST_LOCATION]}")
        return PipelineFailed(spec, f"raised {ending['raised'][:_LONGEST_LOCATION]}")


def _take(untaken: Iterator[Batch], provenance: Provenance) -> Message | None:
    batch = next(untaken, None)
    if batch is None:
        return None
    provenance.note_taken(batch)
    return batch.as_json()


class _Watchdog:
    """Ends the wait for a pipeline when the job is over, a call of its has failed, or it has hung."""

    def __init__(self, spec: PipelineSpec, budget: Budget, ticket: Ticket):
        self._spec = spec
        self._budget = budget
        self._ticket = ticket
        self._last_progress = time.monotonic()

    def note_progress(self) -> None:
        self._last_progress = time.monotonic()

    def check(self) -> None:
        ticket = self._ticket
        if ticket.is_withdrawn():
            raise _Withdrawn
        if ticket.failure:
            raise ticket.failure
        self._budget.check_time()

        silence = time.monotonic() - max(self._last_progress, ticket.last_answered)
        if silence > self._spec.timeout_seconds and not ticket.calls_in_flight:
            advice = f"if it is only slow, raise timeout_seconds in [pipelines.{self._spec.name}]"
            raise PipelineFailed(self._spec, f"hung: it did nothing for {self._spec.timeout_seconds:g} s", advice)
