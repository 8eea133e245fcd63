"""A local embedder follows the files that sentence-transformers saves beside a model. MiniLM is the transformer."""

import json

import numpy as np
import pytest

from sourcekeep.repair.models import catalogue, embedding_methods, hub
from sourcekeep.repair.models.protocols import ModelFailure
from sourcekeep.repair.models.specs import BUILT_IN, ModelSpec
from sourcekeep.repair.stores.recipes import fingerprint
from support.keep import PEOPLE

pytestmark = pytest.mark.sqlite_only

# Two texts, of two tokens and of three. The first is padded.
STATES = np.array([[[1, 4], [3, 0], [99, 99]], [[0, 0], [3, 3], [6, -3]]], np.float32)
MASK = np.array([[1, 1, 0], [1, 1, 1]])
CLS = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
PROMPTS = {"prompts": {"query": "Q: ", "document": "", "passage": "P: "}}


def save_model(folder, pooling=CLS, after=(), model=None, transformer=None):
    """Write a model's files. `after` has the kind and the config of each module that follows the pooling."""
    files = {"config_sentence_transformers.json": model or {}, "sentence_bert_config.json": transformer or {}}
    modules = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for number, (kind, config) in enumerate([("Pooling", pooling), *after], start=1):
        modules.append({"path": f"{number}_{kind}", "type": f"sentence_transformers.models.{kind}"})
        files[f"{number}_{kind}/config.json"] = config
    for name, content in (files | {"modules.json": modules}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))


def link_minilm(folder):
    for name in ("tokenizer.json", "onnx/model.onnx"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(hub.model_file(BUILT_IN["minilm"], name))


def spec_of(folder, **settings):
    return ModelSpec(name="theirs", backend="onnx", model=str(folder), **settings)


def pooled(folder, **settings):
    return embedding_methods.choose(spec_of(folder, **settings)).pooling.apply(STATES, MASK)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (CLS, [[1, 4], [0, 0]]),
        ({"pooling_mode": "mean"}, [[2, 2], [3, 0]]),
        ({"pooling_mode": "lasttoken"}, [[3, 0], [6, -3]]),
        ({"pooling_mode": "weightedmean"}, [[7 / 3, 4 / 3], [4, -0.5]]),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, [[8**0.5, 8**0.5], [27**0.5, 0]]),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}, [[3, 4, 2, 2], [6, 3, 3, 0]]),
    ],
)
def test_each_pooling_leaves_out_the_padding(tmp_path, config, expected):
    save_model(tmp_path, config)
    assert pooled(tmp_path) == pytest.approx(np.array(expected))


def test_the_modules_after_the_pooling_run_in_order_unless_the_settings_give_a_pooling(tmp_path):
    from safetensors.numpy import save_file

    dense = {"activation_function": "torch.nn.modules.activation.Tanh"}
    save_model(tmp_path, {"pooling_mode": "max"}, [("Normalize", {}), ("Dense", dense)], {"truncate_dim": 2})
    weights = {"linear.weight": np.array([[1, 1], [0, 1], [5, 5]], "f"), "linear.bias": np.array([0, -1, 0], "f")}
    save_file(weights, tmp_path / "3_Dense/model.safetensors")

    assert pooled(tmp_path)[0] == pytest.approx(np.tanh([1.4, -0.2]))
    assert pooled(tmp_path, pooling="mean").tolist() == [[2, 2], [3, 0]]


@pytest.mark.parametrize(
    ("model", "transformer", "settings", "expected"),
    [
        (PROMPTS, {"max_seq_length": 128}, {}, ("Q: ", "P: ", 128)),
        (PROMPTS, {"max_seq_length": 128}, {"passage_prefix": "", "context_tokens": 300}, ("Q: ", "", 300)),
        ({"prompts": {"sts": "S: "}, "default_prompt_name": "sts"}, {"max_seq_length": 8192}, {}, ("S: ", "S: ", 512)),
        ({}, {}, {}, ("", "", 384)),
    ],
)
def test_prompts_and_length_are_the_models_own_unless_they_are_set(tmp_path, model, transformer, settings, expected):
    save_model(tmp_path, model=model, transformer=transformer)
    (tmp_path / "tokenizer_config.json").write_text('{"model_max_length": 384}')
    method = embedding_methods.choose(spec_of(tmp_path, **settings))
    assert (method.query_prefix, method.passage_prefix, method.context_tokens) == expected


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"after": [("LayerNorm", {})]}, "the module LayerNorm"),
        ({"after": [("Dense", {"activation_function": "torch.nn.GELU"})]}, "activation GELU"),
        ({"after": [("Dense", {"use_residual": True})]}, "more than one layer"),
        ({"pooling": {"pooling_mode": "median"}}, "pools by median"),
        ({"pooling": {"include_prompt": False}, "model": PROMPTS}, "leaves its prompt out"),
        ({"model": {"similarity_fn_name": "dot"}}, "ranks by dot"),
    ],
)
def test_what_cannot_be_followed_is_refused_with_the_way_out(tmp_path, files, complaint):
    save_model(tmp_path, **files)
    with pytest.raises(ModelFailure, match=f"{complaint}.*set `pooling`"):
        catalogue.embedder(spec_of(tmp_path))
    assert pooled(tmp_path, pooling="cls").tolist() == [[1, 4], [0, 0]]


def test_the_built_in_embedders_have_the_fingerprints_that_are_on_record():
    on_record = {
        "minilm": "aca6ebe39fa8d01c",
        "minilm-int8": "1dfba370ed29da89",
        "e5-small-v2": "52a497a42df47b59",
        "multilingual-minilm": "4b7e5d991b7a404c",
    }
    assert {name: fingerprint(BUILT_IN[name].identity()) for name in on_record} == on_record


@pytest.mark.models
def test_an_index_that_was_built_without_the_models_files_is_not_searched_with_them(keep, tmp_path):
    folder = tmp_path / "model"
    link_minilm(folder)
    save_model(folder, model=PROMPTS, transformer={"max_seq_length": 64})
    as_released = 'pooling = "mean"\nquery_prefix = ""\npassage_prefix = ""'
    keep.configure(f'[models.theirs]\nbackend = "onnx"\nmodel = "{folder}"\n{as_released}')
    keep.ingest(PEOPLE)
    old_space = keep.build("index", "embeddings", "--embedder", "theirs")["space"]

    keep.edit_settings(as_released, "")

    assert keep("search", "index", "city", exit=1)["error"]["code"] == "space_mismatch"
    assert keep("repair", "index")["space"] != old_space
    [hit] = keep("search", "index", "I live in Ouagadougou", "--mode", "dense", "-k", 1)["hits"]
    assert hit["text"] == "I live in Ouagadougou."
    embedder = catalogue.embedder(spec_of(folder))
    assert (embedder.spec.query_prefix, embedder.input_tokens(["word " * 100])) == ("Q: ", 64)
