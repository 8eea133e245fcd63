"""Have a reader model answer questions from recalled items, which are framed as data."""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

from sourcekeep import results
from sourcekeep.repair.builders.asking import few_shot_messages
from sourcekeep.repair.models import calls, catalogue
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.prompt_files import prompt_file
from sourcekeep.repair.models.protocols import Message, Request
from sourcekeep.repair.models.specs import ModelSpec
from sourcekeep.repair.recall import context
from sourcekeep.results import Context

CONTEXT_TOKENS = 1200  # how much recalled text a reader is shown, unless the caller says otherwise
_ANSWER_TOKENS = 64
INSTRUCTION_TOKENS = 300
_RECALLED_PART = Fraction(3, 4)  # of the context that the instructions leave; the rest is for question and answer
_CHARACTERS_PER_TOKEN = 4


@dataclass(frozen=True)
class Answer:
    """A reader's reply, and what it took."""

    text: str  # empty if the reply was cut off or filtered
    seconds: float
    usd: float


def max_recalled_tokens(context_tokens: int) -> int:
    """Return the most recalled text that a reader with a context of this size is shown."""
    available = max(0, context_tokens - INSTRUCTION_TOKENS)
    return math.floor(available * _RECALLED_PART)


def context_tokens_needed(recalled_tokens: int) -> int:
    """Return the smallest context in which a reader is shown this much recalled text."""
    return math.ceil(recalled_tokens / _RECALLED_PART) + INSTRUCTION_TOKENS


class Reader:
    """A model that answers questions within a budget. Threads may share it.

    Each prompt is sent only once, so that the model's own noise cannot set two equal contexts apart.
    """

    def __init__(self, spec: ModelSpec, budget: Budget):
        self.spec = spec
        self._budget = budget
        self._model = catalogue.writer(spec)
        self._max_recalled_tokens = max_recalled_tokens(self._model.context_tokens)
        self._answers: dict[str, Answer] = {}  # by prompt
        self._locks: dict[str, threading.Lock] = {}  # by prompt

    def ask(self, question: str, items: Sequence[results.Item], context_tokens: int = CONTEXT_TOKENS) -> Answer:
        """Return the answer to a question, from as many of the ranked items as fit in `context_tokens`."""
        recalled = context.frame(items, min(context_tokens, self._max_recalled_tokens))
        prompt = _prompt(recalled, question)
        max_tokens = _ANSWER_TOKENS + len(question) // _CHARACTERS_PER_TOKEN  # An answer may repeat the question.
        with self._locks.setdefault(prompt, threading.Lock()):
            if prompt not in self._answers:
                self._answers[prompt] = self._call_model(prompt, max_tokens)
        return self._answers[prompt]

    def in_prompt(self, items: Sequence[results.Item]) -> list[results.Item]:
        """Return those of the ranked items that `ask` has room for by default."""
        fitting, _ = context.fit(items, min(CONTEXT_TOKENS, self._max_recalled_tokens))
        return fitting

    def _call_model(self, prompt: str, max_tokens: int) -> Answer:
        messages = [*_opening_messages(), {"role": "user", "content": prompt}]
        request = Request(messages, min(max_tokens, self.spec.max_output_tokens))

        usd_before = self._budget.thread_usd()
        reply = calls.complete(self._model, request, self._budget)
        usd = self._budget.thread_usd() - usd_before

        if not reply.finished:
            return Answer("", reply.seconds, usd)
        return Answer(reply.text, reply.seconds, usd)


def _prompt(recalled: Context, question: str) -> str:
    return f"{recalled.context}\n\nQuestion: {question}"


@cache
def _opening_messages() -> list[Message]:
    """Return the instructions and worked examples of prompts/reader.toml."""
    written = prompt_file("reader")
    examples = []
    for example in written["examples"]:
        items = list(map(_example_item, example["records"]))
        prompt = _prompt(context.frame(items, CONTEXT_TOKENS), example["question"])
        examples.append((prompt, example["answer"]))
    return few_shot_messages(written["instructions"], examples)


def _example_item(text: str) -> results.Item:
    return results.Item(
        text=text, origin="", orphan=False, sources=[], fact=None, speaker="user", time="2025-03-01", status="current"
    )
