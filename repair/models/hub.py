"""Find a model's files: in a folder, in the cache, or on Hugging Face."""

import hashlib
from pathlib import Path
from typing import Any

from sourcekeep.repair.models.specs import ModelSpec

_SETTINGS = ["*.json", "*.txt", "*.jinja", "*.model", "*.tiktoken"]
_WEIGHTS, _OLDER_WEIGHTS = "*model*.safetensors", "pytorch_model*.bin"
_OTHER_BUILDS = ["onnx/*", "openvino/*", "original/*", "runs/*"]


def model_file(spec: ModelSpec, name: str) -> Path:
    if Path(spec.model).is_dir():
        return Path(spec.model, name)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(spec.model, name, revision=spec.revision))


def whole_model(spec: ModelSpec) -> Path:
    """Return a folder that holds all of a transformers model, downloading whatever the cache lacks.

    transformers takes a file that is absent for one that the model does not have, so half a download can load and
    then write nonsense. The hub's client checks the cache against the model's list of files, also with no network.
    """
    if Path(spec.model).is_dir():
        return Path(spec.model)
    folder = _download(spec, _WEIGHTS)
    if any(folder.glob(_WEIGHTS)):
        return folder
    return _download(spec, _OLDER_WEIGHTS)


def resolved_name(spec: ModelSpec, folder: Path) -> str:
    """The model with the commit that was loaded or, for a folder of the user's, a hash of its files."""
    if folder != Path(spec.model):
        return f"{spec.model}@{folder.name}"
    digest = hashlib.sha256()
    for path in sorted({path for pattern in (*_SETTINGS, _WEIGHTS, _OLDER_WEIGHTS) for path in folder.glob(pattern)}):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"{folder.name}@{digest.hexdigest()[:40]}"


def torch_model(loader: Any, folder: Path) -> Any:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    if torch.cuda.is_available():
        return loader.from_pretrained(folder, dtype="auto").to("cuda").eval()
    # bfloat16 reads prompts five times slower on a CPU.
    return loader.from_pretrained(folder, dtype=torch.float32).eval()


def _download(spec: ModelSpec, weights: str) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    with disable_progress_bars():
        folder = snapshot_download(
            spec.model, revision=spec.revision, allow_patterns=[*_SETTINGS, weights], ignore_patterns=_OTHER_BUILDS
        )
    return Path(folder)
