"""A writer on vLLM's engine, in this process."""

from typing import Any

from vllm import LLM, SamplingParams
from vllm.sampling_params import StructuredOutputsParams

from sourcekeep.repair.models import hub
from sourcekeep.repair.models.batching import Batcher, Call
from sourcekeep.repair.models.protocols import Reply, Request, SecondsLeft, Usage
from sourcekeep.repair.models.specs import ModelSpec


class VllmWriter:
    """A writer that runs vLLM without a server. protocols.Writer says what its methods do."""

    def __init__(self, spec: ModelSpec):
        self.spec = spec
        folder = hub.model_folder(spec)
        self._name = hub.resolved_name(spec, folder)
        limit = {}
        if spec.context_tokens:
            limit["max_model_len"] = spec.context_tokens
        self._llm = LLM(str(folder), enable_prefix_caching=True, **limit, **spec.engine_options)
        self._tokenizer = self._llm.get_tokenizer()
        self.context_tokens: int = self._llm.model_config.max_model_len
        self._batcher = Batcher(spec, self._generate)

    def count(self, text: str) -> int:
        return len(self._tokenizer.encode(text, add_special_tokens=False))

    def prompt_tokens(self, request: Request, seconds_left: SecondsLeft) -> int:
        return len(self._prompt(request))

    def complete(self, request: Request, seconds_left: SecondsLeft) -> Reply:
        return self._batcher.complete(request, seconds_left)

    def _prompt(self, request: Request) -> list[int]:
        tokens = self._tokenizer.apply_chat_template(
            request.messages,
            add_generation_prompt=True,
            enable_thinking=False,
            tokenize=True,
            return_dict=False,
        )
        return list(tokens)

    def _generate(self, calls: list[Call]) -> list[Reply]:
        prompts = [{"prompt_token_ids": self._prompt(call.request)} for call in calls]
        sampling = [_sampling(call.request) for call in calls]
        results = self._llm.generate(prompts, sampling, use_tqdm=False)
        return [self._reply(result) for result in results]

    def _reply(self, result: Any) -> Reply:
        completion = result.outputs[0]
        return Reply(
            completion.text,
            finished=completion.finish_reason == "stop",
            usage=Usage(input=len(result.prompt_token_ids), output=len(completion.token_ids)),
            answered_by=self._name,
        )


def _sampling(request: Request) -> SamplingParams:
    structure = None
    if request.schema:
        structure = StructuredOutputsParams(json=request.schema)
    return SamplingParams(temperature=0, max_tokens=request.max_tokens, structured_outputs=structure)
