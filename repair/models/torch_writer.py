"""A writer on transformers: greedy and batched, with the instructions read once, and JSON constrained by llguidance."""

import copy
import inspect
import json
import threading
from dataclasses import dataclass, field
from functools import cached_property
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

_DEFAULT_CONTEXT_TOKENS = 2048
_PREFIXES_KEPT = 4
_JSON_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


@dataclass
class _Row:
    """One call of a batch, while its reply is being written."""

    call: Call
    prompt_tokens: int
    matcher: Any  # keeps the reply to the request's schema; None if there is no schema
    unread: list[int]  # the tokens that the model has yet to read
    written: list[int] = field(default_factory=list)

    def write(self, tokens: list[int]) -> None:
        """Add as many of the tokens to the reply as its limit allows."""
        room = self.call.request.max_tokens - len(self.written)
        self.unread = tokens[:room]
        self.written += self.unread


class TorchWriter:
    """A writer that runs in this process, on the CPU or a GPU. protocols.Writer says what its methods do."""

    def __init__(self, spec: ModelSpec):
        self.spec = spec
        folder = hub.model_folder(spec)
        self._name = hub.resolved_name(spec, folder)
        self._tokenizer = AutoTokenizer.from_pretrained(folder)
        self._tokenizer_lock = threading.Lock()
        if not self._tokenizer.chat_template:
            raise ValueError("it has no chat template; use an instruction-tuned model")

        self._model = hub.load_torch_model(AutoModelForCausalLM, folder)
        if self._model.device.type == "cpu":
            _store_by_column(self._model)
        model_limit = getattr(self._model.config, "max_position_embeddings", None)
        limits = filter(None, [spec.context_tokens, model_limit])
        self.context_tokens: int = min(limits, default=_DEFAULT_CONTEXT_TOKENS)
        self._end_tokens = _end_tokens(self._model, self._tokenizer)
        self._cache_argument = _cache_argument(self._model)
        self._prefix_caches: dict[tuple[int, ...], Any] = {}
        self._batcher = Batcher(spec, self._generate)

    def count(self, text: str) -> int:
        with self._tokenizer_lock:
            return len(self._tokenizer.encode(text, add_special_tokens=False))

    def prompt_tokens(self, request: Request, seconds_left: SecondsLeft) -> int:
        return len(self._prompt(request.messages))

    def complete(self, request: Request, seconds_left: SecondsLeft) -> Reply:
        return self._batcher.complete(request, seconds_left)

    def _prompt(self, messages: list[Message]) -> list[int]:
        with self._tokenizer_lock:
            tokens = self._tokenizer.apply_chat_template(
                messages,
                add_generation_prompt=True,
                enable_thinking=False,
                return_dict=False,
            )
        return list(tokens)

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def _generate(self, calls: list[Call]) -> list[Reply]:
        """Return a reply for each call. They must all have the same instructions."""
        prompts = [self._prompt(call.request.messages) for call in calls]
        no_text = {"role": "user", "content": ""}
        instructions = self._prompt([*calls[0].request.instructions, no_text])
        prefix = _shared_prefix(instructions, prompts)

        cache = copy.deepcopy(self._prefix_cache(prefix))
        cache.batch_repeat_interleave(len(calls))
        mask = self._tensor([[1] * len(prefix) for _ in calls])
        rows = []
        for call, prompt in zip(calls, prompts, strict=True):
            matcher = self._matcher(call.request)
            rows.append(_Row(call, prompt_tokens=len(prompt), matcher=matcher, unread=prompt[len(prefix) :]))

        self._write_replies(rows, mask, cache)
        return [self._reply(row) for row in rows]

    def _write_replies(self, rows: list[_Row], mask: Any, cache: Any) -> None:
        """Write all the replies step by step. A row leaves the batch when it has ended or run out of time."""
        while any(row.call.seconds_left() > 0 for row in rows):
            logits, mask = self._read([row.unread for row in rows], mask, cache)
            for row, scores in zip(rows, logits, strict=True):
                row.write(_choose_tokens(scores, row.matcher))

            staying = [index for index, row in enumerate(rows) if self._goes_on(row)]
            if 0 < len(staying) < len(rows):
                cache.batch_select_indices(self._tensor(staying))
            rows = [rows[index] for index in staying]
            mask = mask[staying]

    def _read(self, unread: list[list[int]], mask: Any, cache: Any) -> tuple[Any, Any]:
        """Feed each row its new tokens, padded on the left. Return the next token's scores, and the longer mask."""
        width = max(map(len, unread))
        ids = []
        new_mask = []
        for tokens in unread:
            padding = [0] * (width - len(tokens))
            ids.append(padding + tokens)
            new_mask.append(padding + [1] * len(tokens))
        mask = torch.cat([mask, self._tensor(new_mask)], dim=1)
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        output = self._run_model(ids, cache, attention_mask=mask, position_ids=positions[:, -width:])
        return output.logits[:, -1].float().cpu().numpy(), mask

    def _run_model(self, ids: Any, cache: Any, **options: Any) -> Any:
        options[self._cache_argument] = cache
        return self._model(self._tensor(ids), logits_to_keep=1, **options)

    def _has_ended(self, row: _Row) -> bool:
        return bool(row.written) and row.written[-1] in self._end_tokens

    def _goes_on(self, row: _Row) -> bool:
        if self._has_ended(row):
            return False
        return len(row.written) < row.call.request.max_tokens and row.call.seconds_left() > 0

    def _reply(self, row: _Row) -> Reply:
        with self._tokenizer_lock:
            text = self._tokenizer.decode(row.written, skip_special_tokens=True)
        usage = Usage(input=row.prompt_tokens, output=len(row.written))
        return Reply(text, finished=self._has_ended(row), usage=usage, answered_by=self._name)

    def _prefix_cache(self, prefix: tuple[int, ...]) -> Any:
        """Return the attention cache after the model has read the prefix. Copy it before use."""
        if prefix in self._prefix_caches:
            return self._prefix_caches[prefix]
        if len(self._prefix_caches) == _PREFIXES_KEPT:
            oldest = next(iter(self._prefix_caches))
            del self._prefix_caches[oldest]
        cache = roomy_cache(self._model.config)
        self._run_model([prefix], cache, use_cache=True)
        self._prefix_caches[prefix] = cache
        return cache

    def _tensor(self, values: Any) -> Any:
        return torch.tensor(values, dtype=torch.long, device=self._model.device)

    @cached_property
    def _vocabulary(self) -> Any:
        size = self._model.get_output_embeddings().weight.shape[0]
        with self._tokenizer_lock:
            return llguidance.hf.from_tokenizer(self._tokenizer, n_vocab=size, eos_token=sorted(self._end_tokens))

    def _matcher(self, request: Request) -> Any:
        if request.schema is None:
            return None
        grammar = llguidance.LLMatcher.grammar_from_json_schema(json.dumps(request.schema), overrides=_JSON_SPACING)
        return llguidance.LLMatcher(self._vocabulary, grammar, log_level=0)


def _shared_prefix(instructions: list[int], prompts: list[list[int]]) -> tuple[int, ...]:
    """Return the start of the instructions that all prompts share, leaving each at least one token to read."""
    prefix = []
    shortened = [prompt[:-1] for prompt in prompts]
    for tokens in zip(instructions, *shortened, strict=False):
        if len(set(tokens)) > 1:
            break
        prefix.append(tokens[0])
    return tuple(prefix)


def _choose_tokens(logits: Any, matcher: Any) -> list[int]:
    """Return the best token, and any that the grammar then forces. So most of a JSON reply is read in few steps."""
    if matcher is None:
        return [int(logits.argmax())]
    allowed = llguidance.numpy.allocate_token_bitmask(1, len(logits))
    llguidance.numpy.fill_next_token_bitmask(matcher, allowed)
    llguidance.numpy.apply_token_bitmask_inplace(logits, allowed)
    token = int(logits.argmax())
    matcher.consume_token(token)
    if matcher.is_stopped():
        return [token]
    forced = matcher.compute_ff_tokens()
    matcher.consume_tokens(forced)
    return [token, *forced]


def _end_tokens(model: Any, tokenizer: Any) -> set[int]:
    """Return every token that ends a reply. A model's settings may name none, one or a list."""
    configured = model.generation_config.eos_token_id
    if not isinstance(configured, list):
        configured = [configured]
    return {tokenizer.eos_token_id, *configured} - {None}


def _cache_argument(model: Any) -> str:
    """Return the name of the argument that takes the attention cache, which transformers is renaming."""
    if "cache" in inspect.signature(model.forward).parameters:
        return "cache"
    return "past_key_values"


def _store_by_column(model: Any) -> None:
    """Lay the weights out so that a CPU multiplies a batch of 8 or 16 rows by them a quarter faster."""
    embeddings = model.get_input_embeddings().weight  # the last layer may share them, and they are read by row
    for layer in model.modules():
        if type(layer) is torch.nn.Linear and layer.weight is not embeddings:
            layer.weight.data = layer.weight.data.t().contiguous().t()
