"""Work out how a local model is to embed a text: as its settings say, or else as its own files do.

Those files are the ones that sentence-transformers saves beside a model. What they ask for and we cannot do is a
ValueError, since vectors that were made in any other way would not be the model's.
"""

import json
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sourcekeep.errors import MissingExtra
from sourcekeep.repair.models import hub
from sourcekeep.repair.models.embedding import normalised
from sourcekeep.repair.models.pooling import Array, Dense, Pooling, PoolingMode, Step
from sourcekeep.repair.models.specs import ModelSpec

_Json = dict[str, Any]

_MOST_TOKENS = 512  # by default, even if the model takes more, since a long piece is slow to embed and vague to search
_FILES = ["modules.json", "*config.json", "config_sentence_transformers.json"]
_PASSAGE_PROMPTS = ("document", "passage", "corpus")  # The earlier name wins.
_ACTIVATIONS: dict[str, Step] = {"Identity": np.asarray, "Tanh": np.tanh}
_POOLED = "sentence_embedding"  # what a module after the pooling reads and writes, unless its config says otherwise

# Before it had `pooling_mode`, a config had a switch for each mode. They are joined in this order.
_MODES_BY_SWITCH: dict[str, PoolingMode] = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


@dataclass(frozen=True)
class Method:
    """All that a local embedder does besides running its model."""

    pooling: Pooling
    query_prefix: str
    passage_prefix: str
    context_tokens: int
    lowers_case: bool = False


def choose(spec: ModelSpec) -> Method:
    """Return the model's method, downloading its files if need be.

    A `pooling` in the settings stands in for all the modules that the model lists, so that its transformer runs alone.
    """
    by_settings = Method(
        Pooling((spec.pooling,)), spec.query_prefix, spec.passage_prefix, spec.context_tokens or _MOST_TOKENS
    )
    given = spec.model_fields_set
    if spec.context_tokens and given >= {"pooling", "query_prefix", "passage_prefix"}:
        return by_settings
    folder = hub.some_files(spec, _FILES)
    if not (folder / "modules.json").exists():
        return by_settings

    model_config = _read(folder / "config_sentence_transformers.json")
    transformer_config = _read(folder / "sentence_bert_config.json")
    query_prompt, passage_prompt = _prompts(model_config)
    method = by_settings
    if "query_prefix" not in given:
        method = replace(method, query_prefix=query_prompt)
    if "passage_prefix" not in given:
        method = replace(method, passage_prefix=passage_prompt)
    if not spec.context_tokens:
        method = replace(method, context_tokens=_context_tokens(folder, transformer_config))
    if "pooling" not in given:
        has_prefix = bool(method.query_prefix or method.passage_prefix)
        pooling = _own_pooling(spec, folder, model_config, has_prefix=has_prefix)
        method = replace(method, pooling=pooling, lowers_case=bool(transformer_config.get("do_lower_case")))
    return method


def _prompts(model_config: _Json) -> tuple[str, str]:
    """Return the prompts for queries and for passages. The default one serves as both if the model has neither."""
    prompts = model_config.get("prompts") or {}
    query_prompt = prompts.get("query") or ""
    passage_prompt = next(filter(None, map(prompts.get, _PASSAGE_PROMPTS)), "")
    if query_prompt or passage_prompt:
        return query_prompt, passage_prompt
    default_prompt = prompts.get(model_config.get("default_prompt_name")) or ""
    return default_prompt, default_prompt


def _context_tokens(folder: Path, transformer_config: _Json) -> int:
    limits = [transformer_config.get("max_seq_length")]
    if not any(limits):
        limits.append(_read(folder / "tokenizer_config.json").get("model_max_length"))
        limits.append(_read(folder / "config.json").get("max_position_embeddings"))
    return int(min([_MOST_TOKENS, *(limit for limit in limits if limit and limit > 0)]))


def _own_pooling(spec: ModelSpec, folder: Path, model_config: _Json, *, has_prefix: bool) -> Pooling:
    """Return what the model's modules do after its transformer."""
    modules = json.loads((folder / "modules.json").read_bytes())
    kinds = [_kind_of(module) for module in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or modules[0]["path"]:
        raise _cannot_follow(f"begins with the modules {' and '.join(kinds[:2])}")

    pooling_config = _read(folder / modules[1]["path"] / "config.json")
    if not pooling_config:
        raise ValueError(f"it lacks {modules[1]['path']}/config.json")
    if has_prefix and not pooling_config.get("include_prompt", True):
        raise _cannot_follow("leaves its prompt out of its pooling")

    steps: list[Step] = []
    for kind, module in zip(kinds[2:], modules[2:], strict=True):
        if kind == "Normalize":
            steps.append(normalised)
        elif kind == "Dense":
            steps.append(_load_dense(spec, module["path"], _read(folder / module["path"] / "config.json")))
        else:
            raise _cannot_follow(f"has the module {kind}")
    if dimensions := model_config.get("truncate_dim"):
        steps.append(lambda vectors: vectors[:, :dimensions])

    # Every vector of ours has length one. That changes no ranking by cosine, nor any by vectors that have it already.
    similarity = model_config.get("similarity_fn_name") or "cosine"
    if similarity != "cosine" and kinds[-1] != "Normalize":
        raise _cannot_follow(f"ranks by {similarity}, with vectors of any length")
    return Pooling(_modes(pooling_config), tuple(steps))


def _kind_of(module: _Json) -> str:
    """Return the name of a module's class or, if that is not one of the library's own, its whole path."""
    path: str = module["type"]
    if path.startswith("sentence_transformers."):
        return path.rpartition(".")[2]
    return path


def _modes(pooling_config: _Json) -> tuple[PoolingMode, ...]:
    switched_on = [mode for switch, mode in _MODES_BY_SWITCH.items() if pooling_config.get(switch)]
    modes = pooling_config.get("pooling_mode") or switched_on or "mean"
    if isinstance(modes, str):
        modes = [modes]
    for mode in modes:
        if mode not in _MODES_BY_SWITCH.values():
            raise _cannot_follow(f"pools by {mode}")
    return tuple(modes)


def _load_dense(spec: ModelSpec, path: str, config: _Json) -> Dense:
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in _ACTIVATIONS:
        raise _cannot_follow(f"has a Dense module with the activation {activation}")
    reads_and_writes = {config.get(name) or _POOLED for name in ("module_input_name", "module_output_name")}
    if config.get("use_residual") or reads_and_writes != {_POOLED}:
        raise _cannot_follow("has a Dense module that is more than one layer on the pooled vector")

    try:
        weights = _load_weights(spec, path)
    except ImportError:
        raise MissingExtra(f"The Dense module of the model '{spec.name}'", "transformers") from None
    return Dense(weights["linear.weight"], weights.get("linear.bias"), _ACTIVATIONS[activation])


def _load_weights(spec: ModelSpec, path: str) -> dict[str, Array]:
    import torch
    from safetensors.torch import load_file

    load_older = partial(torch.load, map_location="cpu", weights_only=True)
    for name, load in ((f"{path}/model.safetensors", load_file), (f"{path}/pytorch_model.bin", load_older)):
        file = hub.some_files(spec, [name]) / name
        if file.exists():
            return {key: tensor.float().numpy() for key, tensor in load(file).items()}
    raise ValueError(f"it lacks the weights of {path}")


def _read(path: Path) -> _Json:
    """Return the object in a JSON file, or an empty one if the model has no such file."""
    if not path.exists():
        return {}
    config: _Json = json.loads(path.read_bytes())
    return config


def _cannot_follow(what_it_does: str) -> ValueError:
    return ValueError(f"it {what_it_does}, which Sourcekeep cannot follow: use it through a server, or set `pooling`")
