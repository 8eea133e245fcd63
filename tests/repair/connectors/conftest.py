"""Places of each kind in which mem0 keeps memories."""

import uuid
from contextlib import contextmanager
from unittest.mock import patch

import pytest

from sourcekeep.repair.connectors.locations import SinkSpec
from support.chroma import running_chroma
from support.mem0s import DIMENSIONS, real_mem0


@pytest.fixture(scope="session")
def chroma(tmp_path_factory):
    with running_chroma(tmp_path_factory.mktemp("chroma")) as server:
        yield server


class Mem0Place:
    """A new place, which both Sourcekeep and real mem0 can open. `kind` may also be "chroma-folder"."""

    def __init__(self, request, kind):
        self._server = request.getfixturevalue("server")
        name = f"m{uuid.uuid4().hex}"
        self.folder = request.getfixturevalue("tmp_path") / name
        self.folder.mkdir()
        self.history_db = self.folder / "history.db"
        self._provider = kind.removesuffix("-folder")
        self._config = {"collection_name": name}
        self.settings = {"kind": self._provider, "collection": name, "history_db": str(self.history_db)}
        if kind == "pgvector":
            url = request.getfixturevalue("postgres").url
            self.settings = {"kind": kind, "url": url, "table": name, "history_db": str(self.history_db)}
            self._config |= {"connection_string": url, "embedding_model_dims": DIMENSIONS}
        elif kind == "chroma":
            chroma = request.getfixturevalue("chroma")
            self.settings["url"] = chroma.url
            self._config |= {"host": "127.0.0.1", "port": chroma.port}
        else:
            del self.settings["history_db"]  # It is found beside the folder.
            self.settings["path"] = self._config["path"] = str(self.folder / "store")
        if kind == "qdrant":
            self._config |= {"embedding_model_dims": DIMENSIONS, "on_disk": True}

    def open(self, mode, **more):
        return SinkSpec(**self.settings, **more).open(mode, "It")

    def held(self, mode="read"):
        with self.open(mode) as opened:
            return sorted(opened.held(), key=lambda item: item.id)

    def as_toml(self):
        return "".join(f'{name} = "{value}"\n' for name, value in self.settings.items())

    @contextmanager
    def mem0(self):
        """Yield a Memory. Without spaCy it finds no entities, so here each memory's last word is one."""

        def last_words(texts):
            return [[("PROPER", text.split()[-1].rstrip("."))] for text in texts]

        with real_mem0(self.folder / "models", self._server) as scripted:
            config = {
                "llm": scripted.config.llm.model_dump(),
                "embedder": scripted.config.embedder.model_dump(),
                "vector_store": {"provider": self._provider, "config": self._config},
                "history_db_path": str(self.history_db),
            }
            memory = type(scripted).from_config(config)
            try:
                with patch("mem0.memory.main.extract_entities_batch", last_words):
                    yield memory
            finally:
                for store in filter(None, [memory.vector_store, memory._entity_store]):
                    if self._provider == "pgvector":
                        store.connection_pool.close()
                    else:
                        store.client.close()
                memory.close()


@pytest.fixture
def mem0_place(request):
    return lambda kind: Mem0Place(request, kind)
