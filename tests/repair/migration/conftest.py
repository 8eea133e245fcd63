"""Each stage of a migration is reached once, and tests that start from it get a copy."""

from functools import cache

import pytest

from support.keep import Keep
from support.migrations import plan, said
from support.readers import FACTS, Model

STEPS = {
    "ingested": lambda keep: keep.ingest(said(FACTS[:70])),
    "built": lambda keep: keep.build("notes", None, "--writer", "old"),
    "planned": plan,
    "passed": lambda keep: keep("migrate", "run", "m"),
    "cut_over": lambda keep: keep("migrate", "cutover", "m"),
}


@pytest.fixture(scope="session")
def _stages(tmp_path_factory):
    old, new = Model("then"), Model("now")

    @cache
    def reach(stage):
        folder = tmp_path_factory.mktemp(stage) / "keep"
        if stage == "empty":
            keep = Keep.new(folder)
            keep.configure(old.settings("old") + new.settings("new"))
            return keep
        earlier = ["empty", *STEPS][list(STEPS).index(stage)]
        keep = reach(earlier).copy(folder)
        STEPS[stage](keep)
        return keep

    yield reach, (old, new)
    for server in (old, new):
        server.shutdown()
        server.server_close()


@pytest.fixture
def keep(request, _stages, tmp_path, monkeypatch):
    monkeypatch.setenv("SOURCEKEEP_PASSPHRASE", "only for tests")
    reach, _ = _stages
    return reach(getattr(request, "param", "empty")).copy(tmp_path / "keep")


@pytest.fixture
def models(keep, _stages):
    """The old model and the new. The ledgers name their ports, so they outlast a test, but what it sets does not."""
    _, servers = _stages
    before = []
    for server in servers:
        server.seen.clear()
        server.posts.clear()
        before.append(dict(vars(server)))
    yield servers
    for server, attributes in zip(servers, before, strict=True):
        vars(server).pop("read", None)
        vars(server).update(attributes)
