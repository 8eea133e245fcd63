"""A real mem0 Memory on local Qdrant, whose writer and embedder are a ScriptedServer."""

import json
import os
import re
import sys
from contextlib import contextmanager
from unittest.mock import patch

DIMENSIONS = 64  # of ScriptedServer.vector


def extract(prompt):
    """Answer as mem0's writer would, with a memory for each of the user's new sentences."""
    _, _, rest = prompt.partition("## New Messages\n")
    new_messages, _, _ = rest.partition("\n## ")
    user_text = " ".join(re.findall(r"(?m)^user: (.*)", new_messages))
    sentences = re.findall(r"\S.*?[.!](?= |$)", user_text)
    memories = [{"text": sentence, "attributed_to": "user"} for sentence in sentences]
    return json.dumps({"memory": memories})


def answer_mem0(server):
    """Have the server answer mem0's prompts. Others are still answered by the `write` that it had."""
    earlier_write = server.write

    def write(prompt):
        if "## New Messages\n" in prompt:
            return extract(prompt)
        return earlier_write(prompt)

    server.write = write


def config_of(folder, server, *, collection="memories", path=None):
    """Return the config of a mem0 whose Qdrant is at `path`, or else at folder/qdrant."""
    model = {"model": "scripted", "api_key": "unused", "openai_base_url": f"{server.url}/v1"}
    store = {"path": str(path or folder / "qdrant"), "collection_name": collection, "on_disk": True}
    return {
        "llm": {"provider": "openai", "config": model},
        "embedder": {"provider": "openai", "config": {**model, "embedding_dims": DIMENSIONS}},
        "vector_store": {"provider": "qdrant", "config": {**store, "embedding_model_dims": DIMENSIONS}},
        "history_db_path": str(folder / "history.db"),
    }


@contextmanager
def real_mem0(folder, server, *, collection="memories", path=None, asynchronous=False):
    """Yield a Memory or an AsyncMemory whose Qdrant is at `path`, or else at folder/qdrant.

    Local Qdrant admits one client at a time, and is released on leaving.
    The server's other chat prompts are still answered by the `write` that it had.
    """
    folder.mkdir(parents=True, exist_ok=True)
    earlier_write = server.write
    answer_mem0(server)
    config = config_of(folder, server, collection=collection, path=path)
    # mem0 reads the first two when it is imported, and would prefer OpenRouter to the URL that it is given.
    settings = {"MEM0_TELEMETRY": "False", "MEM0_DIR": str(folder), "OPENROUTER_API_KEY": "", "HF_HUB_OFFLINE": "1"}
    with patch.dict(os.environ, settings | {"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}):
        import mem0

        assert not sys.modules["mem0.memory.telemetry"].MEM0_TELEMETRY, "mem0 was imported with its telemetry on"
        memory_class = mem0.AsyncMemory if asynchronous else mem0.Memory
        memory = memory_class.from_config(config)
        try:
            yield memory
        finally:
            memory.vector_store.client.close()
            memory.close()
            server.write = earlier_write
