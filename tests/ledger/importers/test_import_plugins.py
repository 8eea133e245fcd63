"""Importers that other packages install, and built-in formats that are one file."""

import gzip
import importlib
import io
import json
import re
import sys
import zipfile

import pytest

from sourcekeep.errors import UsageError
from sourcekeep.ledger.importers import archives, formats, limits
from sourcekeep.ledger.importers.registry import failed_plugins, load_registry
from support.histories import START
from support.importing import everything, outcome, records, turns
from support.outside import ROOT

# The manual's example, so that it is known to work.
EXAMPLE = re.search(r"```python\n(# acme_chat\.py\n.*?)```", (ROOT / "docs/importing.md").read_text(), re.DOTALL)[1]
CHAT = b"ACME-CHAT 1\nt-17|2026-03-01T09:30:00Z|customer|Where is it?\nt-17|2026-03-01T09:31:00Z|agent|In Leiden.\n"
SAID = [("user", "Where is it?"), ("assistant", "In Leiden.")]
NATIVE = '{"text": "Hello"}\n'
DETECT = "def detect(head):\n    return head.startswith(b'ACME')\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Return a function that installs a distribution with one importer, as pip would."""
    site = tmp_path / "site"
    site.mkdir()
    monkeypatch.syspath_prepend(site)

    def install(source, name="acme", package="acme_chat"):
        (site / f"{package}.py").write_text(source)
        metadata = site / f"{package}-1.0.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(f"[sourcekeep.importers]\n{name} = {package}\n")
        importlib.invalidate_caches()
        load_registry.cache_clear()

    yield install
    for module in site.glob("*.py"):
        sys.modules.pop(module.stem, None)
    load_registry.cache_clear()


def zipped(content):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("a.acme", content)
    return packed.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zipped])
@pytest.mark.parametrize("format", [None, "acme"])
def test_a_plugin_reads_files_and_archives(install, pack, format):
    install(EXAMPLE)
    assert turns(pack(CHAT), format=format) == SAID
    first = records(pack(CHAT), format=format)[0]
    assert (first.subject, first.history, first.time, first.format) == ("ann", "t-17", START, "acme")


def test_a_folder_may_mix_formats_and_a_second_import_adds_nothing(install, keep, tmp_path):
    install(EXAMPLE)
    folder = tmp_path / "in"
    folder.mkdir()
    (folder / "a.acme").write_bytes(CHAT)
    (folder / "b.jsonl").write_text(NATIVE)
    for _ in range(2):
        keep("ingest", folder, "--subject", "ann")
        assert sorted(keep.texts()) == ["Hello", "In Leiden.", "Where is it?"]
    keep("ingest", folder / "a.acme", "--subject", "ann", "--format", "acme")
    assert len(keep.texts()) == 3


def test_the_options_of_an_import_apply(install):
    install(DETECT + "def read(s):\n    yield {'text': s.read().decode(), 'time': '01/03/2026', 'user': {'id': 7}}")
    (record,) = records("ACME é".encode("cp1252"), encoding="cp1252", subject_field="user.id", date_order="dmy")
    assert (record.subject, record.text, record.time) == ("7", "ACME é", START - START % 86400)
    assert json.loads(record.original)["user"] == {"id": 7}


def test_a_plugin_that_detects_nothing_can_be_chosen(install):
    install(EXAMPLE + "\ndetect = lambda head: False")
    assert outcome(CHAT)[0] == []
    assert turns(zipped(CHAT), format="acme") == SAID


@pytest.mark.parametrize(
    ("source", "name", "reason"),
    [
        ("import not_installed", "broken", "ModuleNotFoundError"),
        ("raise SystemExit(3)", "broken", "SystemExit"),
        (DETECT, "broken", "no function 'read'"),
        ("detect = lambda head: True\nread = lambda stream: []", "native", "built-in"),
        ("detect = lambda head: True\nread = lambda stream: []", "csv", "built-in"),
    ],
)
def test_a_plugin_that_cannot_be_used_is_named_and_stops_nothing_else(install, source, name, reason):
    install(source, name, package="other")
    install(EXAMPLE)
    warnings = []
    assert turns(CHAT, warn=warnings.append) == SAID
    assert turns(NATIVE, format="native") == [("user", "Hello")]
    (failure,) = failed_plugins()
    assert warnings == [str(failure)]
    assert f"'{name}' of other" in warnings[0]
    assert reason in warnings[0]


def test_the_doctor_names_a_plugin_that_failed_to_load(install, keep):
    install("raise RuntimeError('no licence')")
    report = json.dumps(keep("doctor", exit=None))
    assert "'acme' of acme_chat" in report
    assert "no licence" in report


def test_two_packages_cannot_share_a_name(install):
    install(EXAMPLE)
    install(EXAMPLE, package="other")
    assert sorted(failure.package for failure in failed_plugins()) == ["acme_chat", "other"]
    with pytest.raises(UsageError, match="more than one package"):
        everything(CHAT, format="acme")


def test_a_file_that_two_plugins_claim_needs_a_format(install):
    install(EXAMPLE)
    install(EXAMPLE, name="rival", package="other")
    texts, (skip,) = outcome(CHAT)
    assert texts == []
    assert "'acme' and the plug-in 'rival'" in skip.reason
    assert turns(CHAT, format="rival") == SAID


def test_a_detect_that_raises_is_named_and_leaves_the_file_to_others(install):
    install("def detect(head):\n    raise KeyError(head)\nread = print")
    warnings = []
    assert turns(NATIVE, warn=warnings.append) == [("user", "Hello")]
    assert warnings == ["In the plug-in 'acme', detect() raised KeyError, which was taken for a no."]


@pytest.mark.parametrize(
    ("step", "kept"),
    [
        ("raise ValueError('SECRET')", ["a"]),
        ("raise EOFError('SECRET')", ["a"]),
        ("raise SystemExit('SECRET')", ["a"]),
        ("yield 'SECRET'", ["a", "b"]),
        ("yield {'SECRET': 1}", ["a", "b"]),
        ("yield {'text': b'SECRET'}", ["a", "b"]),
        ("yield {'text': 'x', 'role': 'SECRET'}", ["a", "b"]),
        ("yield {'text': 'x', 'time': 'SECRET'}", ["a", "b"]),
        ("yield {'text': 'x', 'history': 'SECRET' * 200}", ["a", "b"]),
        ("loop = {'text': 'SECRET'}; loop['again'] = loop; yield loop", ["a", "b"]),
    ],
)
def test_a_fault_in_read_names_the_plugin_and_quotes_nothing(install, step, kept):
    install(DETECT + f"def read(stream):\n    yield {{'text': 'a'}}\n    {step}\n    yield {{'text': 'b'}}")
    texts, (skip,) = outcome(CHAT)
    assert texts == kept
    assert "the plug-in 'acme'" in repr(skip)
    assert "SECRET" not in repr(skip)


def test_a_plugin_cannot_hide_a_limit_or_a_damaged_archive(install, monkeypatch):
    install(DETECT + "def read(s):\n    try:\n        s.read()\n    except Exception:\n        yield {'text': 'a'}")
    packed = gzip.compress(CHAT + b" " * (8 << 20))
    texts, (skip,) = outcome(packed[:-12])
    assert (texts, "cut short" in skip.reason) == ([], True)
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 4 << 20)
    texts, (skip,) = outcome(packed)
    assert (texts, "over a limit" in skip.reason) == ([], True)


def test_a_plugin_that_yields_only_rubbish_is_stopped(install, monkeypatch):
    install(DETECT + "def read(stream):\n    return [None] * 1000")
    monkeypatch.setattr(limits, "MAX_UNREADABLE_IN_A_ROW", 5)
    warnings = []
    assert len(outcome(CHAT, warn=warnings.append)[1]) == 5
    assert "in a row" in warnings[0]


def test_a_built_in_format_is_one_new_file(tmp_path, monkeypatch):
    declaration = "from sourcekeep.ledger.importers.format_types import StreamFormat\n"
    (tmp_path / "acme.py").write_text(f"{EXAMPLE}\n{declaration}FORMAT = StreamFormat('acme', detect, read)")
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(tmp_path)])
    load_registry.cache_clear()
    try:
        assert turns(CHAT) == SAID
    finally:
        load_registry.cache_clear()
