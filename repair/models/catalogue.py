"""Find models by name, and keep the local ones loaded.

Each back end is imported only when it is needed, since its libraries are slow to import and may not be installed.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from sourcekeep.errors import MissingExtra, NotFound, SourcekeepError, UsageError
from sourcekeep.repair.models import environment
from sourcekeep.repair.models.protocols import Embedder, ModelFailure, Reranker, Writer
from sourcekeep.repair.models.specs import ModelSpec, Use

Model = TypeVar("Model")
_CacheKey = tuple[str, Use]  # all that the spec sets, as JSON, and what the model is used for
_LONGEST_CAUSE = 200

_loaded: dict[_CacheKey, Any] = {}
_loading: dict[_CacheKey, threading.Lock] = defaultdict(threading.Lock)

environment.disable_telemetry()


def find(models: Mapping[str, ModelSpec], name: str, use: Use) -> ModelSpec:
    """Return the spec with this name. If there is none, or it cannot have this use, raise and list those that can."""
    suitable = sorted(spec.name for spec in models.values() if spec.can_be(use))
    choices = f"The {use}s are: {', '.join(suitable)}."
    if name not in models:
        raise NotFound(f"There is no model '{name}'. {choices}", f"add [models.{name}] to sourcekeep.toml")
    spec = models[name]
    if not spec.can_be(use):
        raise UsageError(f"'{name}' cannot be the {use}. {choices}")
    return spec


def writer(spec: ModelSpec) -> Writer:
    """Return the writer that a spec describes. The first call for a local model loads it, and may download it."""
    if spec.remote:
        from sourcekeep.repair.models.server import ServerWriter

        return ServerWriter(spec)
    return _load_once(spec, "writer", _load_writer)


def embedder(spec: ModelSpec) -> Embedder:
    """Return the embedder that a spec describes. The first call for a local model loads it, and may download it."""
    if spec.remote:
        from sourcekeep.repair.models.server import ServerEmbedder

        return ServerEmbedder(spec)
    return _load_once(spec, "embedder", _load_embedder)


def reranker(spec: ModelSpec) -> Reranker:
    """Return the reranker that a spec describes. The first call loads it, and may download it."""
    return _load_once(spec, "reranker", _load_reranker)


def _load_writer(spec: ModelSpec) -> Writer:
    if spec.backend == "vllm":
        environment.keep_vllm_in_process()
        from sourcekeep.repair.models.vllm_writer import VllmWriter

        return VllmWriter(spec)
    from sourcekeep.repair.models.torch_writer import TorchWriter

    return TorchWriter(spec)


def _load_embedder(spec: ModelSpec) -> Embedder:
    from sourcekeep.repair.models.encoders import OnnxEmbedder, TorchEmbedder

    if spec.backend == "onnx":
        return OnnxEmbedder(spec)
    return TorchEmbedder(spec)


def _load_reranker(spec: ModelSpec) -> Reranker:
    from sourcekeep.repair.models.encoders import TorchReranker

    return TorchReranker(spec)


def _load_once(spec: ModelSpec, use: Use, load: Callable[[ModelSpec], Model]) -> Model:
    key = (spec.model_dump_json(exclude_unset=True), use)
    with _loading[key]:
        if key not in _loaded:
            _loaded[key] = _load_or_explain(spec, load)
        model: Model = _loaded[key]
        return model


def _load_or_explain(spec: ModelSpec, load: Callable[[ModelSpec], Model]) -> Model:
    try:
        return load(spec)
    except ImportError as error:
        raise MissingExtra(f"The model '{spec.name}'", spec.backend) from error
    except SourcekeepError:
        raise
    except Exception as error:  # each library has errors of its own for a bad name, file or download
        first_line = str(error).strip().partition("\n")[0]
        cause = first_line[:_LONGEST_CAUSE].rstrip(".")
        raise ModelFailure(spec, f"{spec.model} could not be loaded ({cause})", sent=False) from error
