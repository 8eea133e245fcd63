"""Small real models, downloaded on first use."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from huggingface_hub import constants

from sourcekeep.repair.models import catalogue, hub
from sourcekeep.repair.models.protocols import Request
from sourcekeep.repair.models.specs import BUILT_IN
from sourcekeep.repair.recall.context import estimate_tokens
from support.keep import PEOPLE, codes, event
from support.outside import free_port, listening, wait_for

# One worker runs them all, so that only it imports torch and loads the models.
pytestmark = [pytest.mark.models, pytest.mark.xdist_group("torch")]


def test_the_demo_tells_the_whole_story(keep):
    summary = keep("demo", "--writer", "extractive")
    stages = [set(summary[stage].values()) for stage in ("before_erasure", "after_erasure", "after_accepting")]
    assert stages == [{"recoverable"}, {"unavailable"}, {"recoverable"}]
    assert summary["restored"] == 2


def test_minilm_to_e5_and_back(keep):
    keep.ingest([*PEOPLE, event("c", "h", "1", "Nothing much. " * 200 + "My cat sleeps on the radiator.")])
    minilm = keep.build("index", "embeddings")["space"]

    def best(query, *options):
        return keep("search", "index", query, "-k", 1, *options)["hits"][0]["text"]

    assert best("Where do you reside?", "--mode", "dense") == "I live in Ouagadougou."
    assert best("cat radiator").endswith("radiator.")
    assert best("Where do they live?", "--rerank", "ms-marco-minilm") == "I live in Ouagadougou."
    swap = '[models.minilm]\nbackend = "transformers"\nmodel = "intfloat/e5-small-v2"'
    keep.configure(swap)  # the same name and the same 384 dimensions
    assert minilm in keep("search", "index", "city", exit=1)["error"]["message"]
    keep.edit_settings(swap, "")
    keep("store", "set", "index", "--embedder", "e5-small-v2")
    assert keep("repair", "index")["space"] != minilm
    assert best("Where do you reside?", "--mode", "dense") == "I live in Ouagadougou."
    keep("erase", "--subject", "bobby-s", "--yes")
    assert keep("store", "rollback", "index")["writer"] == "minilm"
    assert "Ouagadougou" not in best("Where do you reside?")
    keep("store", "set", "index", "--max-tokens", 60)
    assert codes(keep("repair", "index", "--full", "--accept-loss", exit=6)) == ["max_tokens"]


@pytest.mark.parametrize("kind", ["notes", "kg"])
def test_a_small_writer_builds_a_store(keep, kind):
    keep.ingest([PEOPLE[0], PEOPLE[4]])
    reply = keep.build(kind, None, "--writer", "smollm2-135m")
    assert reply["writer"] == "smollm2-135m"
    assert reply["coverage"]["by_model"] > 0
    assert "QX-7F3K" in str(keep.items(kind))
    assert keep("store", "show", kind)["generations"][0]["answered_by"].endswith(BUILT_IN["smollm2-135m"].revision)


def test_batches_on_a_shared_prefix_write_what_generate_writes(monkeypatch):
    import torch

    monkeypatch.setattr("sourcekeep.repair.models.roomy_cache._SPARE_TOKENS", 2)  # so that it runs out of room
    writer = catalogue.writer(BUILT_IN["smollm2-135m"])
    texts = ["Hi", "What is the capital of France? Answer in a word.", "Count to nine, slowly."]
    requests = [
        Request([{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}], 8) for text in texts
    ]
    with ThreadPoolExecutor(3) as pool:
        replies = list(pool.map(lambda request: writer.complete(request, lambda: 600), requests))
    for request, reply in zip(requests, replies, strict=True):
        prompt = torch.tensor([writer._prompt(request.messages)], device=writer._model.device)
        plain = writer._model.generate(
            prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=8, do_sample=False
        )
        assert reply.text == writer._tokenizer.decode(plain[0, prompt.shape[1] :], skip_special_tokens=True)
    for text in (*texts, str(PEOPLE), "東京に住んでいます", "xkqz_9f3a WWQZ"):
        assert estimate_tokens(text) >= writer.count(text)


def test_loading_a_model_leaves_the_programs_progress_bars_on(capfd):
    from huggingface_hub.utils import are_progress_bars_disabled
    from transformers import AutoModel, logging

    folder = hub.model_folder(BUILT_IN["e5-small-v2"])
    logging.enable_progress_bar()
    hub.load_torch_model(AutoModel, folder)
    assert "Loading weights" not in capfd.readouterr().err
    assert logging.is_progress_bar_enabled()
    assert not are_progress_bars_disabled()


def test_a_live_transformers_server(keep, tmp_path):
    port = free_port()
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    command = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        model,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--dtype",
        "float32",
    ]
    with (tmp_path / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            wait_for(lambda: listening(port) or process.poll() is not None, 300)
            assert process.poll() is None, (tmp_path / "log").read_text()
            keep.configure(f'[models.served]\nbackend = "vllm"\nmodel = "{model}"\nurl = "http://127.0.0.1:{port}/v1"')
            keep.ingest(PEOPLE[:1])
            reply = keep.build("notes", None, "--writer", "served")
        finally:
            process.kill()
    assert reply["coverage"]["by_model"] == 1
    assert reply["spent"]["tokens"] < 1000  # its own count, not the reservation


def test_half_a_download_is_finished_before_use_and_refused_with_no_network(keep, tmp_path, monkeypatch):
    spec = BUILT_IN["smollm2-135m"]
    hub.model_folder(spec)
    name = "models--" + spec.model.replace("/", "--")
    shutil.copytree(
        Path(constants.HF_HUB_CACHE, name), tmp_path / "hub" / name, symlinks=True, copy_function=os.symlink
    )
    missing = tmp_path / "hub" / name / "snapshots" / spec.revision / "tokenizer.json"
    for path in (missing, missing.with_name("vocab.json"), missing.with_name("merges.txt")):
        path.unlink()
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(catalogue, "_loaded", {})  # as in a new process
    keep.ingest([PEOPLE[0]])
    keep("store", "add", "notes", "--kind", "notes", "--writer", spec.name)

    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        assert "could not be loaded" in keep.run("repair", "notes")[1]
    assert "is active" in keep.run("repair", "notes")[1]
    assert missing.exists()
