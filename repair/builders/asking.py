"""Put passages to a writer in chunks that fit it, splitting any whose reply is cut off or invalid."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from sourcekeep.errors import Stopped
from sourcekeep.repair.builders.grounding import Source
from sourcekeep.repair.builders.passages import Passage
from sourcekeep.repair.builders.protocol import Unit, unit_key
from sourcekeep.repair.models import calls
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.protocols import Message, Request, TooLong, Writer

Parsed = TypeVar("Parsed")
_FRAME_TOKENS = 8  # around each message or line
_LEAST_ROOM = 48
_SHORTEST_SPLIT = 120  # characters; a shorter passage is not halved
_FAILURES_TO_GIVE_UP = 40


@dataclass(frozen=True)
class Prompt:
    messages: list[Message]  # instructions and examples
    render: Callable[[Passage], str]
    growth: float  # the most output that a token of material is expected to need
    schema: dict[str, Any] | None = None


class Asker:
    def __init__(self, writer: Writer, prompt: Prompt, budget: Budget):
        self._writer, self._prompt, self._budget = writer, prompt, budget
        self._overhead = (
            sum(writer.count(message["content"]) + _FRAME_TOKENS for message in prompt.messages) + 6 * _FRAME_TOKENS
        )
        self._room = writer.context_tokens - self._overhead
        if self._room < 2 * _LEAST_ROOM:
            message = (
                f"The context of '{writer.spec.name}' ({writer.context_tokens} tokens) barely holds the instructions."
            )
            raise Stopped("context_too_small", message, "raise context_tokens, or choose another writer")
        fitting = min(self._room / (1 + prompt.growth), writer.spec.max_output_tokens / prompt.growth)
        self._chunk_tokens = max(16, min(writer.spec.chunk_tokens, int(fitting)))
        self._failed_at: list[int] = []  # sizes of chunks whose replies were unusable
        self._largest_answered = 0

    def chunks(self, passages: list[Passage]) -> list[Unit]:
        """The same passages always give the same chunks, so that a repair can go on where another stopped."""
        groups: list[list[Passage]] = []
        used = self._chunk_tokens
        for passage in (piece for whole in passages for piece in self._fitting(whole)):
            size = self.size([passage])
            if used + size > self._chunk_tokens or not groups:
                groups.append([])
                used = 0
            groups[-1].append(passage)
            used += size
        return [Unit(unit_key("chunk", ((p.event.position, p.start, p.end) for p in group)), group) for group in groups]

    def ask(
        self, sources: Sequence[Source], parse: Callable[[str], Parsed], tally: Counter[str]
    ) -> Iterator[tuple[Sequence[Source], Parsed]]:
        """Each valid reply, with what the writer was shown for it. `parse` raises ValueError for an invalid one."""
        size = self.size([source.passage for source in sources])
        if len(sources) == 1 or not self._likely_to_fail(size):
            try:
                parsed = parse(self._call(sources))
            except (ValueError, TooLong):
                tally["unusable_replies"] += 1
                self._note_failure(size)
            else:
                self._largest_answered = max(self._largest_answered, size)
                tally["replies"] += 1
                yield sources, parsed
                return
        for half in _halves(sources):
            yield from self.ask(half, parse, tally)

    def prompt_size(self, passages: list[Passage]) -> int:
        return self._overhead + self.size(passages)

    def _call(self, sources: Sequence[Source]) -> str:
        shown = _with_leads(sources)
        size = self.size(shown)
        allowance = min(
            self._writer.spec.max_output_tokens, int(size * self._prompt.growth) + _LEAST_ROOM, self._room - size
        )
        if allowance < 8:
            raise ValueError("no room for a reply")
        material = {"role": "user", "content": "\n".join(map(self._prompt.render, shown))}
        reply = calls.complete(
            self._writer, Request([*self._prompt.messages, material], allowance, self._prompt.schema), self._budget
        )
        if not reply.finished:
            raise ValueError("cut off")
        return reply.text

    def _likely_to_fail(self, size: int) -> bool:
        """Once three smaller chunks have failed, and none this large has been answered, it is split without asking."""
        return size > self._largest_answered and sum(failed <= size for failed in self._failed_at) >= 3

    def _note_failure(self, size: int) -> None:
        self._failed_at = sorted([*self._failed_at, size])[:_FAILURES_TO_GIVE_UP]
        if (
            not self._largest_answered
            and len(self._failed_at) == _FAILURES_TO_GIVE_UP
            and self._failed_at[9] < _LEAST_ROOM
        ):
            message = f"Every reply of '{self._writer.spec.name}' was cut off or invalid, even for single sentences."
            raise Stopped("gate_writer", message, "raise the server's output limit, or choose another writer")

    def size(self, passages: Sequence[Passage]) -> int:
        return sum(self._writer.count(self._prompt.render(passage)) + 1 for passage in passages)

    def _fitting(self, passage: Passage) -> list[Passage]:
        if len(passage.text) < _SHORTEST_SPLIT or self.size([passage]) <= self._room / 3:
            return [passage]
        return [piece for half in passage.halves() for piece in self._fitting(half)]


def _halves(sources: Sequence[Source]) -> list[Sequence[Source]]:
    if len(sources) > 1:
        return [sources[: len(sources) // 2], sources[len(sources) // 2 :]]
    passage = sources[0].passage
    return [[Source(half)] for half in passage.halves()] if len(passage.text) >= _SHORTEST_SPLIT else []


def _with_leads(sources: Sequence[Source]) -> list[Passage]:
    shown: dict[tuple[int, int], Passage] = {}
    for source in sources:
        for passage in filter(None, [source.passage.lead if source.needs_lead else None, source.passage]):
            shown.setdefault((passage.event.position, passage.start), passage)
    return list(shown.values())
