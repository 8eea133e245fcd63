"""Connectors that come as plug-ins."""

import importlib
import json
import re
import subprocess
import sys

import pytest

from sourcekeep.repair.connectors import registry
from sourcekeep.repair.connectors.detection import locate
from support.outside import ROOT

pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def install(tmp_path, monkeypatch):
    site = tmp_path / "site"
    site.mkdir()
    monkeypatch.syspath_prepend(site)

    def install(package, kind, source):
        (site / f"{package}.py").write_text(source)
        metadata = site / f"{package}-1.0.dist-info"
        metadata.mkdir(exist_ok=True)
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(f"[sourcekeep.connectors]\n{kind} = {package}:CONNECTOR\n")
        sys.modules.pop(package, None)
        importlib.invalidate_caches()
        registry._load_plugins.cache_clear()

    yield install
    for module in site.glob("*.py"):
        sys.modules.pop(module.stem, None)
    registry._load_plugins.cache_clear()


def manuals_example():
    return re.search(r"(?s)```python\n(.*?)```", (ROOT / "docs" / "connectors.md").read_text())[1]


def publish_to_shelf(keep):
    path = keep.folder / "agent.shelf"
    keep.configure(f'[sinks.out]\nkind = "shelf"\npath = "{path}"\nindent = 2\nclasses = ["standard"]')
    assert keep("store", "publish", "notes", "--sink", "out")["items"] == 5
    return path


def test_the_manuals_plugin_is_published_to_adopted_and_purged(built, install):
    install("shelf_connector", "shelf", manuals_example())
    path = publish_to_shelf(built)
    assert path.read_text().startswith("[\n  {")
    assert locate(str(path), "shelf", None, None).kind == "shelf"
    assert built("store", "adopt", "agent", path)["adopted"]["linked_by_id"] == 5

    built("erase", "--subject", "alice-s", "--yes")

    assert {record["subject"] for record in json.loads(path.read_text())} == {"bobby-s"}


def test_a_plugin_that_breaks_is_named_and_leaves_only_its_own_sink_unanswered(built, install, caplog):
    install("shelf_connector", "shelf", manuals_example())
    path = publish_to_shelf(built)
    built("store", "adopt", "agent", path)
    install("shelf_connector", "shelf", "raise SystemExit('no licence')")
    install("wrong_connector", "wrong", "CONNECTOR = 3")
    install("rival_connector", "qdrant", "")

    warnings = [check["message"] for check in built("doctor")["checks"] if check["name"] == "plugins"]
    assert len(warnings) == 3
    assert "built-in" in warnings[0] and "no licence" in warnings[1] and "not a Connector" in warnings[2]
    assert "shelf_connector" in caplog.text
    assert built("recoverable", "agent", exit=None)["status"] == "unproven"
    assert "incomplete" in str(built("erase", "--subject", "alice-s", "--yes", exit=1))
    assert "QX-7F3K" not in str(built.items("notes"))


def test_knowing_every_kind_imports_none_of_their_libraries():
    script = (
        "import sys; from sourcekeep.repair.connectors import registry; registry.all_connectors();"
        "print(sorted({'qdrant_client', 'psycopg', 'chromadb', 'langgraph'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60).strip() == "[]"
