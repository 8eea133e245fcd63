"""Embedders and the reranker that run in this process."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from tokenizers import Tokenizer

from sourcekeep.repair.models import hub
from sourcekeep.repair.models.protocols import SecondsLeft, Usage, normalised, windows
from sourcekeep.repair.models.specs import ModelSpec

if TYPE_CHECKING:
    from sourcekeep.repair.models.protocols import Vectors

_DEFAULT_CONTEXT = 512
_RESERVED_TOKENS = 24  # for special tokens, a prefix and the speaker's name


class _LocalEmbedder:
    batch_size = 8  # small batches of like length waste the least on padding

    def __init__(self, spec: ModelSpec):
        self.spec = spec
        self._context = spec.context_tokens or _DEFAULT_CONTEXT
        path = str(hub.model_file(spec, "tokenizer.json"))
        self._splitter, self._tokenizer = Tokenizer.from_file(path), Tokenizer.from_file(path)
        # A tokenizer's file may ask for padding, and for a cut at 128 tokens.
        self._splitter.no_padding()
        self._splitter.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(self._context)

    def pieces(self, text: str) -> list[tuple[int, int]]:
        width = self._context - _RESERVED_TOKENS
        if len(text.encode()) <= width:
            return [(0, len(text))]
        offsets = self._splitter.encode_batch([text], add_special_tokens=False)[0].offsets  # frees the GIL
        return windows(offsets, width) if len(offsets) > width else [(0, len(text))]

    def input_tokens(self, texts: Sequence[str]) -> int:
        return sum(map(len, self._tokenizer.encode_batch(list(texts))))

    def embed(self, texts: Sequence[str], seconds_left: SecondsLeft) -> tuple["Vectors", Usage | None]:
        encoded = [each.ids for each in self._tokenizer.encode_batch(list(texts))]
        ids = np.zeros((len(encoded), max(map(len, encoded))), dtype=np.int64)
        mask = np.zeros_like(ids)
        for row, tokens in enumerate(encoded):
            ids[row, : len(tokens)], mask[row, : len(tokens)] = tokens, 1
        states = self._states(ids, mask)
        if states.ndim == 3:
            states = (
                states[:, 0] if self.spec.pooling == "cls" else np.einsum("btd,bt->bd", states, mask.astype(np.float32))
            )
        return normalised(states), Usage(int(mask.sum()), 0)

    def _states(self, ids: Any, mask: Any) -> Any:
        raise NotImplementedError


class OnnxEmbedder(_LocalEmbedder):
    batch_size = 4  # a tenth faster than 8 on one core

    def __init__(self, spec: ModelSpec):
        import onnxruntime

        super().__init__(spec)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # one run for each core beats one run on all of them
        self._session = onnxruntime.InferenceSession(hub.model_file(spec, spec.file), options, ["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]

    def _states(self, ids: Any, mask: Any) -> Any:
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        return self._session.run(None, {name: feeds[name] for name in self._inputs})[0]


class TorchEmbedder(_LocalEmbedder):
    def __init__(self, spec: ModelSpec):
        from transformers import AutoModel

        super().__init__(spec)
        self._model, self._lock = hub.torch_model(AutoModel, hub.whole_model(spec)), threading.Lock()

    def _states(self, ids: Any, mask: Any) -> Any:
        import torch

        with self._lock, torch.inference_mode():
            ids, mask = (torch.from_numpy(each).to(self._model.device) for each in (ids, mask))
            return self._model(input_ids=ids, attention_mask=mask).last_hidden_state.float().cpu().numpy()


class TorchReranker:
    def __init__(self, spec: ModelSpec):
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        self.spec, self._lock = spec, threading.Lock()
        folder = hub.whole_model(spec)
        self._tokenizer = AutoTokenizer.from_pretrained(folder)
        self._model = hub.torch_model(AutoModelForSequenceClassification, folder)

    def scores(self, query: str, texts: Sequence[str]) -> list[float]:
        import torch

        scores: list[float] = []
        with self._lock, torch.inference_mode():
            for at in range(0, len(texts), 16):
                batch = list(texts[at : at + 16])
                inputs = self._tokenizer(
                    [query] * len(batch), batch, padding=True, truncation=True, return_tensors="pt"
                )
                scores += self._model(**inputs.to(self._model.device)).logits[:, -1].float().tolist()
        return scores
