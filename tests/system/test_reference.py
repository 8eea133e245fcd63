"""docs/commands.md and docs/settings.md are made from the code. After a change to either, run `make reference`."""

import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def pages():
    return runpy.run_path(str(ROOT / "scripts/reference.py"))["pages"]()


def test_the_committed_pages_are_current(pages):
    for name, text in pages.items():
        assert (ROOT / "docs" / name).read_text() == text, "Run `make reference`."


def test_every_option_and_setting_has_a_meaning(pages):
    assert [line for text in pages.values() for line in text.splitlines() if "UNEXPLAINED" in line] == []


def test_defaults_are_given_as_a_user_would_write_them(pages):
    def default(page, name):
        row = next(line for line in pages[page].splitlines() if line.startswith(f"| `{name}"))
        return row.split(" | ")[-1].removesuffix(" |")

    assert default("commands.md", "--tenant") == "`default`"
    assert default("commands.md", "--reason") == default("settings.md", "source`") == "required"
    assert default("commands.md", "--max-bytes") == "131072"
    assert default("settings.md", "expiry_warning") == '`"7d"`'
    assert default("settings.md", "hybrid_search") == "`true`"
    assert "`[[oidc.roles]]`" in pages["settings.md"] and "### store add" in pages["commands.md"]
