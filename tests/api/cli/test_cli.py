import re
import sys

import pytest
import typer.main

from sourcekeep.api.cli import help_sections
from sourcekeep.api.cli.main import run
from sourcekeep.api.cli.registry import app
from sourcekeep.api.settings import settings
from support.keep import event


@pytest.mark.parametrize(
    ("command", "status", "named"),
    [
        ("ingest absent.jsonl", 1, "absent.jsonl"),
        ("repair nope", 1, "notes"),
        ("store add s --kind notes --writer nope", 1, "extractive"),
        ("store add s --kind notes --writer minilm", 2, "cannot be the writer"),
        ("store add s --kind poems", 2, "poems"),
        ("store add notes --kind notes", 1, "exists"),
        ("store set notes --drill-every soon", 2, "duration"),
        ("store set notes --drill-cron nightly", 2, "cron"),
        ("store set notes --max-tokens -1", 2, "max_tokens"),
        ("store set notes --accept everything", 2, "erased"),
        ("recoverable notes --generation 9", 1, "generation 9"),
        ("recoverable notes --at whenever", 2, "time"),
        ("erase --history nope --yes", 1, "no such history"),
        ("token create --role owner", 2, "agent"),
        ("hold release nope", 1, "hold"),
        ("frobnicate", 2, "frobnicate"),
    ],
)
def test_a_mistake_gets_one_clear_message(built, command, status, named):
    assert named in built(*command.split(), exit=status)["error"]["message"]
    assert built.run(*command.split())[2].count("Error: ") == 1


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[retention.x]\nsource = 90", "retention.x.source"),
        ('[retention.x]\nsource = "9d"\nmemory = "1d"', "memory"),
        ('[retention.x]\nsorce = "9d"', "sorce"),
        ('[models.m]\nbackend = "openai"\nmodel = "m"', "url"),
        ("[broken", "TOML"),
    ],
)
def test_a_bad_setting_is_named(keep, text, named):
    keep.configure(text)
    assert named in keep("histories", exit=1)["error"]["message"]


def test_the_examples_in_the_settings_file_are_valid(tmp_path):
    lines = re.findall(r"(?m)^# (\[.*|\w+ = .*)$", settings.template().decode())
    (tmp_path / "sourcekeep.toml").write_text("\n".join(lines))
    assert settings.load(tmp_path).classes()["support"].minimum == 30 * 86400


def test_a_missing_extra_gives_the_install_command(built, monkeypatch):
    built.configure('[models.local]\nbackend = "vllm"\nmodel = "m"')
    monkeypatch.setitem(sys.modules, "vllm", None)
    built("store", "set", "notes", "--writer", "local")
    assert "pip install '.[vllm]'" in built("repair", "notes", exit=6)["reasons"][0]["next_step"]


def commands(command, path=()):
    yield from [(path, command)] if path and (command.callback or not hasattr(command, "commands")) else []
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, (*path, name))


def test_every_command_has_an_example_and_json():
    found = list(commands(typer.main.get_command(app)))
    assert len(found) > 40
    for path, command in found:
        assert command.epilog.startswith(f"Example: sourcekeep {' '.join(path)}")
        assert "as_json" in [parameter.name for parameter in command.params]


def test_every_command_is_in_one_section_of_the_help():
    grouped = [name for names in help_sections.SECTIONS.values() for name in names]
    misplaced = [name for name in typer.main.get_command(app).commands if grouped.count(name) != 1]
    assert misplaced == [], "See api/cli/help_sections.py."


def test_the_help_lists_the_commands_under_their_tasks(capsys):
    assert run(["--help"]) == 0
    shown = capsys.readouterr().out
    assert re.search(r"\nBack up and restore:\n  backup +Copy the ledger", shown)
    assert help_sections.UNGROUPED not in shown


def test_replies_for_people(built):
    built.ingest([event("c", "h", "1", "My code is \x1b[2J77.")])
    built("hold", "add", "--subject", "c", "--reason", "case")
    for command, shown in {
        "erase --subject alice-s --yes": "notes: recoverable -> unavailable (erased)",
        "recoverable notes": "3 of 6 source events were erased on 2027-01-15",
        "repair notes": "Next: sourcekeep repair notes --accept-loss",
        "repair notes --accept-loss --dry-run": "would build 1 segment",
        "events": "\ufffd[2J",
        "histories": "ticket-three",
        "store list": "extractive",
        "store show notes": "Generation 1 (active)",
        "hold list": "case",
        "receipt list": "erasure",
        "audit": "hold.add",
        "policy explain": "365d",
        "policy show access.rego": "package sourcekeep",
        "doctor": "keys backup",
        "sweep": "Destroyed 0 events",
        "verify": "Verified: 3 events",
    }.items():
        assert shown in built.run(*command.split())[1], command


def test_an_option_before_a_subcommand_is_refused_rather_than_ignored(built):
    arguments = "set", "--subject", "alice-s", "--retention", "none", "--yes"
    assert "--history" in built("histories", "--history", "ticket-one", *arguments, exit=2)["error"]["message"]
    assert len(built.texts()) == 5


def test_no_output_replaces_the_ledger_or_its_keys(built):
    for path in (built.database, built.key_folder / "root.key", built.key_folder / "keys.db-journal"):
        built("export", "--subject", "alice-s", "--out", path, exit=2)
        built("erase", "--subject", "alice-s", "--yes", "--receipt", path, exit=2)
    assert len(built.texts()) == 5


def test_another_programs_root_key_does_not_close_its_folder(built, tmp_path):
    (tmp_path / "root.key").write_text("of a certificate authority")
    built("export", "--subject", "alice-s", "--out", tmp_path / "alice.json")
    assert "QX-7F3K" in (tmp_path / "alice.json").read_text()
