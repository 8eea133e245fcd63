"""Embedders and the reranker that run in this process. protocols.py says what their methods do."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, normalizers

from sourcekeep.repair.models import embedding_methods, hub
from sourcekeep.repair.models.embedding import normalised, windows
from sourcekeep.repair.models.protocols import SecondsLeft, Span, Usage
from sourcekeep.repair.models.specs import ModelSpec

if TYPE_CHECKING:
    from sourcekeep.repair.models.protocols import Vectors

_TokenMatrix = NDArray[np.int64]  # one row for each text, one column for each token
_RESERVED_TOKENS = 24  # for special tokens, a prefix and the speaker's name
_RESERVED_BESIDE_PREFIX = 8  # where a long prefix takes more than that
_RERANKER_BATCH_SIZE = 16


def _load_tokenizer(path: Path, *, lowers_case: bool) -> Any:
    """Return a tokenizer that neither pads nor cuts, though its file may ask for both."""
    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if lowers_case:
        steps = [normalizers.Lowercase(), tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([step for step in steps if step is not None])
    return tokenizer


class _LocalEmbedder(ABC):
    """Tokenizes texts and pools the model's output. A subclass runs the model."""

    batch_size = 8  # small batches of like length waste the least on padding

    def __init__(self, spec: ModelSpec):
        method = embedding_methods.choose(spec)
        # Callers take the prefixes from here.
        prefixes = {"query_prefix": method.query_prefix, "passage_prefix": method.passage_prefix}
        self.spec = spec.model_copy(update=prefixes)
        self._pooling = method.pooling

        path = hub.model_file(spec, "tokenizer.json")
        self._uncut_tokenizer = _load_tokenizer(path, lowers_case=method.lowers_case)
        self._tokenizer = _load_tokenizer(path, lowers_case=method.lowers_case)
        self._tokenizer.enable_truncation(method.context_tokens)

        encoded_prefixes = self._uncut_tokenizer.encode_batch(list(prefixes.values()), add_special_tokens=False)
        reserved = max(_RESERVED_TOKENS, max(map(len, encoded_prefixes)) + _RESERVED_BESIDE_PREFIX)
        self._piece_tokens = max(method.context_tokens - reserved, method.context_tokens // 4)

    def pieces(self, text: str) -> list[Span]:
        width = self._piece_tokens
        if len(text.encode()) <= width:  # no byte makes more than one token
            return [(0, len(text))]
        [encoding] = self._uncut_tokenizer.encode_batch([text], add_special_tokens=False)  # a batch frees the GIL
        tokens = encoding.offsets
        if len(tokens) <= width:
            return [(0, len(text))]
        return windows(tokens, width)

    def input_tokens(self, texts: Sequence[str]) -> int:
        encodings = self._tokenizer.encode_batch(list(texts))
        return sum(map(len, encodings))

    def embed(self, texts: Sequence[str], seconds_left: SecondsLeft) -> tuple["Vectors", Usage | None]:
        encodings = self._tokenizer.encode_batch(list(texts))
        longest = max(map(len, encodings))
        ids = np.zeros((len(encodings), longest), dtype=np.int64)
        mask = np.zeros_like(ids)
        for row, encoding in enumerate(encodings):
            length = len(encoding)
            ids[row, :length] = encoding.ids
            mask[row, :length] = 1

        output = self._run_model(ids, mask)
        if output.ndim == 3:  # Otherwise the model has pooled its tokens itself.
            output = self._pooling.apply(output, mask)
        return normalised(output), Usage(input=int(mask.sum()), output=0)

    @abstractmethod
    def _run_model(self, ids: _TokenMatrix, mask: _TokenMatrix) -> Any:
        """Return the model's last hidden states as a NumPy array. `mask` is 0 where `ids` is padding."""


class OnnxEmbedder(_LocalEmbedder):
    """An embedder that ONNX Runtime runs on the CPU. Several threads may call it at once."""

    batch_size = 4  # a tenth faster than 8 on one core

    def __init__(self, spec: ModelSpec):
        import onnxruntime

        super().__init__(spec)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # one run for each core beats one run on all of them
        path = hub.model_file(spec, spec.file)
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self._input_names = [model_input.name for model_input in self._session.get_inputs()]

    def _run_model(self, ids: _TokenMatrix, mask: _TokenMatrix) -> Any:
        available = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        inputs = {name: available[name] for name in self._input_names}
        return self._session.run(None, inputs)[0]


class TorchEmbedder(_LocalEmbedder):
    """An embedder that transformers runs, one batch at a time."""

    def __init__(self, spec: ModelSpec):
        from transformers import AutoModel

        super().__init__(spec)
        self._model = hub.load_torch_model(AutoModel, hub.model_folder(spec))
        self._lock = threading.Lock()

    def _run_model(self, ids: _TokenMatrix, mask: _TokenMatrix) -> Any:
        import torch

        device = self._model.device
        with self._lock, torch.inference_mode():
            output = self._model(
                input_ids=torch.from_numpy(ids).to(device),
                attention_mask=torch.from_numpy(mask).to(device),
            )
            return output.last_hidden_state.float().cpu().numpy()


class TorchReranker:
    """A cross-encoder that transformers runs, one query at a time."""

    def __init__(self, spec: ModelSpec):
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        self.spec = spec
        folder = hub.model_folder(spec)
        self._tokenizer = AutoTokenizer.from_pretrained(folder)
        self._model = hub.load_torch_model(AutoModelForSequenceClassification, folder)
        self._lock = threading.Lock()

    def scores(self, query: str, texts: Sequence[str]) -> list[float]:
        import torch

        scores: list[float] = []
        with self._lock, torch.inference_mode():
            for start in range(0, len(texts), _RERANKER_BATCH_SIZE):
                batch = list(texts[start : start + _RERANKER_BATCH_SIZE])
                queries = [query] * len(batch)
                inputs = self._tokenizer(queries, batch, padding=True, truncation=True, return_tensors="pt")
                output = self._model(**inputs.to(self._model.device))
                scores += output.logits[:, -1].float().tolist()
        return scores
