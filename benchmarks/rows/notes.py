"""A whole notes repair on transformers against the prompts that it sent, given to `generate` one at a time."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import workload
from measuring import Bench, Figure, NotMeasured, seconds
from scratch import ledger_of

from sourcekeep.api.operations import rebuilding, stores
from sourcekeep.repair.models import catalogue, hub
from sourcekeep.repair.models.protocols import Request
from sourcekeep.repair.models.specs import BUILT_IN
from sourcekeep.repair.operations.repair_requests import RepairRequest

_WRITER = BUILT_IN["smollm2-135m"]


def measure(bench: Bench) -> Iterator[Figure]:
    if find_spec("transformers") is None:
        raise NotMeasured("it needs: pip install '.[transformers]'")
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder = hub.model_folder(_WRITER)
    tokenizer, model = AutoTokenizer.from_pretrained(folder), hub.load_torch_model(AutoModelForCausalLM, folder)
    writer, events = catalogue.writer(_WRITER), workload.turns(bench.size(32, least=2), a_history=4, most_sentences=1)
    requests: list[Request] = []

    def ours() -> float:
        with ledger_of(events) as call, patch.object(writer, "complete", wraps=writer.complete) as watched:
            stores.add_store(call, "notes", "notes", {"writer": _WRITER.name, "embedder": "none"})
            taken = seconds(lambda: rebuilding.repair(call, "notes", RepairRequest()))
        requests[:] = [call.args[0] for call in watched.call_args_list]
        return len(requests) / taken

    def one_at_a_time() -> float:
        return len(requests) / seconds(lambda: [_generate(tokenizer, model, request) for request in requests])

    _generate(tokenizer, model, Request([{"role": "user", "content": "Hello."}], 4))  # reads the weights in
    pairs = bench.pairs(ours, one_at_a_time, repeats=3)
    work = f"a repair of {len(events)} events with {_WRITER.name}, in {len(requests)} prompts"
    yield Figure(work, "one generate at a time", "prompts a second", pairs, at_least=2.5)


def _generate(tokenizer: Any, model: Any, request: Request) -> None:
    prompt = tokenizer.apply_chat_template(request.messages, add_generation_prompt=True, return_tensors="pt")
    model.generate(**prompt.to(model.device), max_new_tokens=request.max_tokens, do_sample=False)
