"""The map of the code names only files and functions that exist, and every folder."""

import re

from support.outside import ROOT

MAP = (ROOT / "docs/architecture.md").read_text()
PACKAGES = ("api", "ledger", "policy", "repair", "sdk")


def test_every_path_exists():
    paths = re.findall(r"`((?:api|ledger|policy|repair|sdk|tests)/[\w./]*)`", MAP)
    assert len(paths) > 50
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_every_function_is_in_its_file():
    named = re.findall(r"`(?:\w+\.)?(\w+)` in `([\w/]+\.py)`", MAP)
    assert len(named) > 8
    for name, path in named:
        assert re.search(rf"(?m)^ *((def|class) {name}\b|{name}[: ])", (ROOT / path).read_text()), (name, path)


def test_every_folder_is_listed():
    folders = [file.parent for package in PACKAGES for file in (ROOT / package).glob("*/__init__.py")]
    assert [folder for folder in folders if f"`{folder.relative_to(ROOT)}/`" not in MAP] == []
