"""A writer on transformers: greedy and batched, with the instructions read once, and JSON constrained by llguidance."""

import copy
import inspect
import json
import threading
from functools import cached_property
from itertools import takewhile
from typing import Any

import llguidance
import llguidance.hf
import llguidance.numpy
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from sourcekeep.repair.models import hub
from sourcekeep.repair.models.batching import Batcher, Call
from sourcekeep.repair.models.protocols import Message, Reply, Request, SecondsLeft, Usage
from sourcekeep.repair.models.roomy_cache import roomy_cache
from sourcekeep.repair.models.specs import ModelSpec

_PREFIXES_KEPT = 4


class TorchWriter:
    def __init__(self, spec: ModelSpec):
        self.spec = spec
        folder = hub.whole_model(spec)
        self._name = hub.resolved_name(spec, folder)
        self._tokenizer, self._tokenizing = AutoTokenizer.from_pretrained(folder), threading.Lock()
        if not self._tokenizer.chat_template:
            raise ValueError("it has no chat template; use an instruction-tuned model")
        self._model = hub.torch_model(AutoModelForCausalLM, folder)
        if self._model.device.type == "cpu":
            _store_by_column(self._model)
        limits = [spec.context_tokens, getattr(self._model.config, "max_position_embeddings", None)]
        self.context_tokens: int = min(filter(None, limits), default=2048)
        ends = self._model.generation_config.eos_token_id
        self._ends = {self._tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}
        self._prefixes: dict[tuple[int, ...], Any] = {}
        # transformers is renaming this argument.
        self._cache_name = (
            "cache" if "cache" in inspect.signature(self._model.forward).parameters else "past_key_values"
        )
        self._batcher = Batcher(spec, self._generate)

    def count(self, text: str) -> int:
        with self._tokenizing:
            return len(self._tokenizer.encode(text, add_special_tokens=False))

    def prompt_tokens(self, request: Request, seconds_left: SecondsLeft) -> int:
        return len(self._prompt(request.messages))

    def complete(self, request: Request, seconds_left: SecondsLeft) -> Reply:
        return self._batcher.complete(request, seconds_left)

    def _prompt(self, messages: list[Message]) -> list[int]:
        with self._tokenizing:
            options = {"add_generation_prompt": True, "enable_thinking": False, "return_dict": False}
            return list(self._tokenizer.apply_chat_template(messages, **options))

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def _generate(self, calls: list[Call]) -> list[Reply]:
        prompts = [self._prompt(call.request.messages) for call in calls]
        instructions = self._prompt([*calls[0].request.messages[:-1], {"role": "user", "content": ""}])
        columns = zip(instructions, *(prompt[:-1] for prompt in prompts), strict=False)
        shared = len(list(takewhile(lambda tokens: len(set(tokens)) == 1, columns)))
        cache = copy.deepcopy(self._prefix_cache(tuple(instructions[:shared])))
        cache.batch_repeat_interleave(len(calls))
        matchers = [self._matcher(call.request) for call in calls]
        written: list[list[int]] = [[] for _ in calls]
        unread = {row: prompt[shared:] for row, prompt in enumerate(prompts)}  # of the rows that go on
        mask = self._tensor([[1] * shared for _ in calls])
        while any(calls[row].seconds_left() > 0 for row in unread):
            logits, mask = self._read(list(unread.values()), mask, cache)
            for row, scores in zip(unread, logits, strict=True):
                unread[row] = self._choose(scores, matchers[row])[: calls[row].request.max_tokens - len(written[row])]
                written[row] += unread[row]
            going = {at: row for at, row in enumerate(unread) if self._goes_on(calls[row], written[row])}
            if 0 < len(going) < len(unread):
                cache.batch_select_indices(self._tensor(list(going)))
            unread, mask = {row: unread[row] for row in going.values()}, mask[list(going)]
        return [self._reply(prompt, tokens) for prompt, tokens in zip(prompts, written, strict=True)]

    def _read(self, rows: list[list[int]], mask: Any, cache: Any) -> tuple[Any, Any]:
        """Feed each row its new tokens, padded on the left. Gives the next token's scores, and the longer mask."""
        width = max(map(len, rows))
        ids = self._tensor([[0] * (width - len(row)) + row for row in rows])
        mask = torch.cat([mask, self._tensor([[0] * (width - len(row)) + [1] * len(row) for row in rows])], dim=1)
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -width:]
        output = self._model(
            ids, attention_mask=mask, position_ids=positions, logits_to_keep=1, **{self._cache_name: cache}
        )
        return output.logits[:, -1].float().cpu().numpy(), mask

    def _goes_on(self, call: Call, written: list[int]) -> bool:
        return written[-1] not in self._ends and len(written) < call.request.max_tokens and call.seconds_left() > 0

    def _reply(self, prompt: list[int], written: list[int]) -> Reply:
        with self._tokenizing:
            text = self._tokenizer.decode(written, skip_special_tokens=True)
        return Reply(text, bool(written) and written[-1] in self._ends, Usage(len(prompt), len(written)), self._name)

    def _prefix_cache(self, prefix: tuple[int, ...]) -> Any:
        if prefix not in self._prefixes:
            if len(self._prefixes) == _PREFIXES_KEPT:
                del self._prefixes[next(iter(self._prefixes))]
            cache = roomy_cache(self._model.config)
            self._model(self._tensor([prefix]), use_cache=True, logits_to_keep=1, **{self._cache_name: cache})
            self._prefixes[prefix] = cache
        return self._prefixes[prefix]

    def _tensor(self, values: Any) -> Any:
        return torch.tensor(values, dtype=torch.long, device=self._model.device)

    @cached_property
    def _vocabulary(self) -> Any:
        size = self._model.get_output_embeddings().weight.shape[0]
        with self._tokenizing:
            return llguidance.hf.from_tokenizer(self._tokenizer, n_vocab=size, eos_token=sorted(self._ends))

    def _matcher(self, request: Request) -> Any:
        if request.schema is None:
            return None
        spacing = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
        grammar = llguidance.LLMatcher.grammar_from_json_schema(json.dumps(request.schema), overrides=spacing)
        return llguidance.LLMatcher(self._vocabulary, grammar, log_level=0)

    @staticmethod
    def _choose(logits: Any, matcher: Any) -> list[int]:
        """The best token, and any that the grammar then forces: most of a JSON reply, read in one step."""
        if matcher is None:
            return [int(logits.argmax())]
        allowed = llguidance.numpy.allocate_token_bitmask(1, len(logits))
        llguidance.numpy.fill_next_token_bitmask(matcher, allowed)
        llguidance.numpy.apply_token_bitmask_inplace(logits, allowed)
        token = int(logits.argmax())
        matcher.consume_token(token)
        forced = [] if matcher.is_stopped() else matcher.compute_ff_tokens()
        matcher.consume_tokens(forced)
        return [token, *forced]


def _store_by_column(model: Any) -> None:
    """The same weights, laid out so that a CPU multiplies a batch of 8 or 16 rows by them a quarter faster."""
    embeddings = model.get_input_embeddings().weight  # the last layer may share them, and they are read by row
    for layer in model.modules():
        if type(layer) is torch.nn.Linear and layer.weight is not embeddings:
            layer.weight.data = layer.weight.data.t().contiguous().t()
