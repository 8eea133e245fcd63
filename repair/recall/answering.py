"""Ask a reader questions, with recalled items framed as data."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from sourcekeep import results
from sourcekeep.repair.models import calls, catalogue
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.prompt_files import prompt_file
from sourcekeep.repair.models.protocols import Message, Request
from sourcekeep.repair.models.specs import ModelSpec
from sourcekeep.repair.recall import context
from sourcekeep.results import Context

CONTEXT_TOKENS = 1200
_ANSWER_TOKENS, _INSTRUCTION_TOKENS = 64, 300


@dataclass(frozen=True)
class Answer:
    text: str  # empty if the reply was cut off
    seconds: float
    usd: float


def room(context_tokens: int) -> int:
    """How much recalled text a reader is shown at the most."""
    return max(0, context_tokens - _INSTRUCTION_TOKENS) * 3 // 4


def context_for(recalled_tokens: int) -> int:
    return -(-recalled_tokens * 4 // 3) + _INSTRUCTION_TOKENS


class Reader:
    """The same prompt is asked once, so that a model's own noise cannot set two equal contexts apart."""

    def __init__(self, spec: ModelSpec, budget: Budget):
        self.spec, self._budget, self._model = spec, budget, catalogue.writer(spec)
        self._room = room(self._model.context_tokens)
        self._answers: dict[str, Answer] = {}
        self._asking: dict[str, threading.Lock] = {}

    def ask(self, question: str, items: Sequence[results.Item], context_tokens: int = CONTEXT_TOKENS) -> Answer:
        recalled = context.frame(items, min(context_tokens, self._room))
        prompt = _prompt(recalled, question)
        with self._asking.setdefault(prompt, threading.Lock()):
            if prompt not in self._answers:
                self._answers[prompt] = self._call(prompt, _ANSWER_TOKENS + len(question) // 4)
        return self._answers[prompt]

    def _call(self, prompt: str, max_tokens: int) -> Answer:
        messages = [*_instructions(), {"role": "user", "content": prompt}]
        start, before = time.perf_counter(), self._budget.thread_tokens()
        reply = calls.complete(
            self._model, Request(messages, min(max_tokens, self.spec.max_output_tokens)), self._budget
        )
        tokens, output = self._budget.thread_tokens() - before, reply.usage.output if reply.usage else max_tokens
        usd = self.spec.usd(max(0, tokens - output), output)
        return Answer(reply.text if reply.finished else "", time.perf_counter() - start, usd)


def _prompt(recalled: Context, question: str) -> str:
    return f"{recalled.context}\n\nQuestion: {question}"


@cache
def _instructions() -> list[Message]:
    written = prompt_file("reader")
    messages = [{"role": "system", "content": written["instructions"]}]
    for example in written["examples"]:
        items = [
            results.Item(text, "", False, [], None, "user", "2025-03-01", "current", None, None)
            for text in example["records"]
        ]
        messages += [
            {"role": "user", "content": _prompt(context.frame(items, CONTEXT_TOKENS), example["question"])},
            {"role": "assistant", "content": example["answer"]},
        ]
    return messages
