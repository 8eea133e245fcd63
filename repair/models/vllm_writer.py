"""A writer on vLLM's engine, in this process."""

from vllm import LLM, SamplingParams
from vllm.sampling_params import StructuredOutputsParams

from sourcekeep.repair.models import hub
from sourcekeep.repair.models.batching import Batcher, Call
from sourcekeep.repair.models.protocols import Reply, Request, SecondsLeft, Usage
from sourcekeep.repair.models.specs import ModelSpec


class VllmWriter:
    def __init__(self, spec: ModelSpec):
        self.spec = spec
        folder = hub.whole_model(spec)
        self._name = hub.resolved_name(spec, folder)
        limit = {"max_model_len": spec.context_tokens} if spec.context_tokens else {}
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
        options = {"add_generation_prompt": True, "enable_thinking": False, "tokenize": True, "return_dict": False}
        return list(self._tokenizer.apply_chat_template(request.messages, **options))

    def _generate(self, calls: list[Call]) -> list[Reply]:
        prompts = [{"prompt_token_ids": self._prompt(call.request)} for call in calls]
        replies = []
        for output in self._llm.generate(prompts, [_sampling(call.request) for call in calls], use_tqdm=False):
            best = output.outputs[0]
            usage = Usage(len(output.prompt_token_ids), len(best.token_ids))
            replies.append(Reply(best.text, best.finish_reason == "stop", usage, self._name))
        return replies


def _sampling(request: Request) -> SamplingParams:
    structure = StructuredOutputsParams(json=request.schema) if request.schema else None
    return SamplingParams(temperature=0, max_tokens=request.max_tokens, structured_outputs=structure)
