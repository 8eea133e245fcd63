"""The environment variables that the model libraries read.

The environment belongs to the program that imports us. So only telemetry is switched off on import. Anything else is
set when its back end is loaded, or by our own command line.
"""

import os


def disable_telemetry() -> None:
    """Stop the model libraries from reporting their use. Each reads its switch when it is imported."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ["VLLM_NO_USAGE_STATS"] = "1"


def keep_vllm_in_process() -> None:
    """Have vLLM run its engine in this process, so that no engine outlives a program that stops."""
    os.environ.setdefault("VLLM_ENABLE_V1_MULTIPROCESSING", "0")


def set_command_line_defaults() -> None:
    """Keep the model libraries quiet and off standard output, and their tokenizers on the calling thread.

    Call this only in a process that is ours, and before any of them is imported. The user's own values are kept.
    """
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
