"""Find and load a model's files: in a folder of the user's, in the cache, or on Hugging Face."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sourcekeep.repair.models.specs import ModelSpec

_SETTINGS = ["*.json", "*.txt", "*.jinja", "*.model", "*.tiktoken"]
_WEIGHTS = "*model*.safetensors"
_OLDER_WEIGHTS = "pytorch_model*.bin"
_OTHER_BUILDS = ["onnx/*", "openvino/*", "original/*", "runs/*"]


def model_file(spec: ModelSpec, name: str) -> Path:
    """Return the path of one of a model's files, downloading it if the cache lacks it."""
    if Path(spec.model).is_dir():
        return Path(spec.model, name)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(spec.model, name, revision=spec.revision))


def model_folder(spec: ModelSpec) -> Path:
    """Return a folder that holds all of a transformers model, downloading whatever the cache lacks.

    transformers takes a file that is absent for one that the model does not have, so half a download can load and
    then write nonsense. The hub's client checks the cache against the model's list of files, also with no network.
    """
    folder = some_files(spec, [*_SETTINGS, _WEIGHTS])
    if any(folder.glob(_WEIGHTS)):
        return folder
    return some_files(spec, [*_SETTINGS, _OLDER_WEIGHTS])


def some_files(spec: ModelSpec, patterns: list[str]) -> Path:
    """Return a folder that holds at least those of a model's files that match, downloading what the cache lacks."""
    if Path(spec.model).is_dir():
        return Path(spec.model)
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    with disable_progress_bars():
        folder = snapshot_download(
            spec.model, revision=spec.revision, allow_patterns=patterns, ignore_patterns=_OTHER_BUILDS
        )
    return Path(folder)


def resolved_name(spec: ModelSpec, folder: Path) -> str:
    """Return the model's name with the commit that was loaded or, for a folder of the user's, a hash of its files."""
    if folder == Path(spec.model):
        return f"{folder.name}@{_hash_files(folder)}"
    commit = folder.name  # the cache names each snapshot after its commit
    return f"{spec.model}@{commit}"


def load_torch_model(model_class: Any, folder: Path) -> Any:
    """Load a model for inference with one of transformers' Auto classes, on the GPU if there is one."""
    import torch

    with _without_progress_bars():
        if torch.cuda.is_available():
            return model_class.from_pretrained(folder, dtype="auto").to("cuda").eval()
        # bfloat16 reads prompts five times slower on a CPU.
        return model_class.from_pretrained(folder, dtype=torch.float32).eval()


def _hash_files(folder: Path) -> str:
    paths: set[Path] = set()
    for pattern in (*_SETTINGS, _WEIGHTS, _OLDER_WEIGHTS):
        paths.update(folder.glob(pattern))
    digest = hashlib.sha256()
    for path in sorted(paths):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40]  # as long as a commit's id


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    """Hide transformers' progress bars for the block only, since its switch is for the whole process."""
    from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars
    from transformers import logging

    if not logging.is_progress_bar_enabled():
        yield
        return
    hub_bars_were_hidden = are_progress_bars_disabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.enable_progress_bar()  # this shows the hub's bars too
        if hub_bars_were_hidden:
            disable_progress_bars()
