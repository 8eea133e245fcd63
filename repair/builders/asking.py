"""Send passages to a writer in chunks that fit it. A chunk whose reply is cut off or invalid is split and retried.

A chunk that a provider's content filter refuses is not sent again in any form.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from sourcekeep.errors import Stopped
from sourcekeep.repair.builders.analysis import Source
from sourcekeep.repair.builders.passages import Passage
from sourcekeep.repair.builders.protocol import Unit, unit_key
from sourcekeep.repair.models import calls
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.protocols import Message, Request, TooLong, Writer

Parsed = TypeVar("Parsed")
_FRAME_TOKENS = 8  # what a chat template adds around a message
_SPARE_FRAMES = 6  # beyond those of the prompt's own messages
_SENTENCE_TOKENS = 48  # room for about one sentence
_MIN_CHUNK_TOKENS = 16
_MIN_REPLY_TOKENS = 8
_MIN_CHARACTERS_TO_HALVE = 120
_FAILURES_TO_SPLIT_UNASKED = 3
_FAILURES_TO_GIVE_UP = 40
_SENTENCE_FAILURES_TO_GIVE_UP = 10


class _Filtered(Exception):
    """A provider's content filter, or the model itself, refused a chunk."""


@dataclass(frozen=True)
class Prompt:
    """How to ask a writer about a chunk of passages."""

    messages: list[Message]  # instructions and examples
    render: Callable[[Passage], str]  # Returns the line that the writer is shown for a passage.
    growth: float  # the most output tokens that a token of material is expected to need
    schema: dict[str, Any] | None = None  # the JSON Schema that a reply must follow


def few_shot_messages(instructions: str, examples: Iterable[tuple[str, str]]) -> list[Message]:
    """Return the messages that open a prompt. Each example is some material and the reply that it should get."""
    messages = [{"role": "system", "content": instructions}]
    for material, reply in examples:
        messages.append({"role": "user", "content": material})
        messages.append({"role": "assistant", "content": reply})
    return messages


def parallel_units(writer: Writer) -> int:
    """Return how many units to build at once with this writer."""
    if writer.spec.remote:
        return writer.spec.concurrency
    return 2 * writer.spec.concurrency  # The second half waits, so that a local batch is always full.


class Asker:
    """Asks one writer with one prompt, and learns which sizes of chunk it fails on. All sizes are in tokens."""

    def __init__(self, writer: Writer, prompt: Prompt, budget: Budget):
        self._writer = writer
        self._prompt = prompt
        self._budget = budget

        instructions = sum(writer.count(message["content"]) for message in prompt.messages)
        frames = len(prompt.messages) + _SPARE_FRAMES
        self._overhead = instructions + frames * _FRAME_TOKENS
        self._room = writer.context_tokens - self._overhead  # for the material and the reply together
        if self._room < 2 * _SENTENCE_TOKENS:
            message = (
                f"The context of '{writer.spec.name}' ({writer.context_tokens} tokens) barely holds the instructions."
            )
            raise Stopped("context_too_small", message, "raise context_tokens, or choose another writer")

        fits_context = int(self._room / (1 + prompt.growth))
        fits_output = int(writer.spec.max_output_tokens / prompt.growth)
        largest_chunk = min(writer.spec.chunk_tokens, fits_context, fits_output)
        self._chunk_tokens = max(_MIN_CHUNK_TOKENS, largest_chunk)

        self._failed_sizes: list[int] = []  # the smallest chunks whose replies were unusable, in ascending order
        self._largest_answered = 0

    def chunks(self, passages: list[Passage]) -> list[Unit]:
        """Group the passages into units that the writer can answer in one call.

        The same passages always give the same chunks, so that a repair can go on where another stopped.
        """
        chunks: list[list[Passage]] = []
        used = 0
        for passage in self._cut_to_fit(passages):
            size = self.size([passage])
            if not chunks or used + size > self._chunk_tokens:
                chunks.append([])
                used = 0
            chunks[-1].append(passage)
            used += size
        return [Unit(_chunk_key(chunk), chunk) for chunk in chunks]

    def ask(
        self, sources: Sequence[Source], parse: Callable[[str], Parsed], tally: Counter[str]
    ) -> Iterator[tuple[Sequence[Source], Parsed | None]]:
        """Yield each valid reply, parsed, after the sources that the writer was shown for it. A filtered one is None.

        `parse` must raise ValueError for an invalid reply. The sources are then halved and asked about again, and
        one that is too short to halve yields nothing. Each sort of reply is counted in `tally`.
        """
        size = self.size([source.passage for source in sources])
        if len(sources) == 1 or not self._likely_to_fail(size):
            try:
                parsed = parse(self._complete(sources))
            except _Filtered:
                tally["filtered"] += 1
                yield sources, None
                return
            except (ValueError, TooLong):
                tally["unusable_replies"] += 1
                self._record_failure(size)
            else:
                self._largest_answered = max(self._largest_answered, size)
                tally["replies"] += 1
                yield sources, parsed
                return
        for half in _halves(sources):
            yield from self.ask(half, parse, tally)

    def size(self, passages: Sequence[Passage]) -> int:
        """Return the tokens that the passages take in a prompt, each with its line break."""
        lines = map(self._prompt.render, passages)
        return sum(self._writer.count(line) + 1 for line in lines)

    def prompt_size(self, passages: list[Passage]) -> int:
        """Return the tokens of a whole prompt for the passages, with its instructions and examples."""
        return self._overhead + self.size(passages)

    def _complete(self, sources: Sequence[Source]) -> str:
        """Call the writer once and return its reply. Raise ValueError if there is no complete one."""
        shown = _with_leads(sources)
        size = self.size(shown)
        expected_tokens = int(size * self._prompt.growth) + _SENTENCE_TOKENS
        max_tokens = min(expected_tokens, self._writer.spec.max_output_tokens, self._room - size)
        if max_tokens < _MIN_REPLY_TOKENS:
            raise ValueError("no room for a reply")

        material = "\n".join(map(self._prompt.render, shown))
        messages = [*self._prompt.messages, {"role": "user", "content": material}]
        request = Request(messages, max_tokens, self._prompt.schema)
        reply = calls.complete(self._writer, request, self._budget)
        if reply.filtered:
            raise _Filtered
        if not reply.finished:
            raise ValueError("cut off")
        return reply.text

    def _likely_to_fail(self, size: int) -> bool:
        """Return whether no chunk this large has been answered, and several that were no larger have failed."""
        if size <= self._largest_answered:
            return False
        failures = sum(failed_size <= size for failed_size in self._failed_sizes)
        return failures >= _FAILURES_TO_SPLIT_UNASKED

    def _record_failure(self, size: int) -> None:
        """Remember the size of a failed chunk, and stop the job if the writer seems unable to answer at all."""
        failed_sizes = sorted([*self._failed_sizes, size])[:_FAILURES_TO_GIVE_UP]
        self._failed_sizes = failed_sizes
        if self._largest_answered or len(failed_sizes) < _FAILURES_TO_GIVE_UP:
            return
        failed_sentences = sum(failed_size < _SENTENCE_TOKENS for failed_size in failed_sizes)
        if failed_sentences >= _SENTENCE_FAILURES_TO_GIVE_UP:
            message = f"Every reply of '{self._writer.spec.name}' was cut off or invalid, even for single sentences."
            raise Stopped("gate_writer", message, "raise the server's output limit, or choose another writer")

    def _cut_to_fit(self, passages: list[Passage]) -> Iterator[Passage]:
        """Yield the passages, halving any that would take more than a third of the room."""
        for passage in passages:
            if len(passage.text) < _MIN_CHARACTERS_TO_HALVE or self.size([passage]) <= self._room / 3:
                yield passage
            else:
                yield from self._cut_to_fit(passage.halves())


def _chunk_key(chunk: list[Passage]) -> str:
    stretches = [(passage.event.position, passage.start, passage.end) for passage in chunk]
    return unit_key("chunk", stretches)


def _halves(sources: Sequence[Source]) -> list[Sequence[Source]]:
    """Return the two halves of a chunk, or none if it is one short passage."""
    if len(sources) > 1:
        middle = len(sources) // 2
        return [sources[:middle], sources[middle:]]
    passage = sources[0].passage
    if len(passage.text) < _MIN_CHARACTERS_TO_HALVE:
        return []
    return [[Source(half)] for half in passage.halves()]


def _with_leads(sources: Sequence[Source]) -> list[Passage]:
    """Return the passages to show, each once, with a lead before any that needs it."""
    shown: dict[tuple[int, int], Passage] = {}
    for source in sources:
        for passage in source.with_lead():
            shown.setdefault((passage.event.position, passage.start), passage)
    return list(shown.values())
