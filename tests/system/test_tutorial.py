"""The tutorial prints what it says that it prints, and the README quotes it truly."""

import re
import shlex
import subprocess

import pytest

from support.keep import Keep
from support.outside import ROOT

FOLDER = "/home/you/sourcekeep-tutorial"
# What differs from one run to the next. Everything else must match, counts of tokens included.
VARYING = {
    "TIME": r"\d{4}-\d\d-\d\dT[\d:]{8}Z",
    "DAY": r"\d{4}-\d\d-\d\d",
    "SECONDS": r"\b\d+\.\d s\b",
    "LATENCY": r"latency_ms \d+(\.\d+)?",
    "RECEIPT": r"\ber_\w+",
    "LEDGER": r"\b[0-9a-f]{16}\b",
}


def steps():
    """Each of the tutorial's commands, with the exit status and the output that it shows."""
    page = (ROOT / "docs/tutorial.md").read_text()
    for command, shown in re.findall(r"(?ms)^```sh\n(.*?)\n```\n(?:\n```text\n(.*?)```$)?", page):
        command, _, status = command.partition("    # exits ")
        yield command, int(status or 0), shown


def steady(output):
    for name, pattern in VARYING.items():
        output = re.sub(pattern, name, output)
    return [line.rstrip() for line in output.splitlines()]


def run(keep, command):
    """Our own commands run in this process, which loads the program and its model only once."""
    if command.startswith("sourcekeep "):
        return keep.run(*shlex.split(command)[1:])
    ran = subprocess.run(["bash", "-c", command], capture_output=True, text=True, timeout=60)
    return ran.returncode, ran.stdout, ran.stderr


@pytest.mark.models
def test_each_command_prints_what_the_tutorial_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keep = Keep(tmp_path)
    (install, _, _), *rest = steps()
    assert f'SOURCEKEEP_HOME="$PWD/{keep.home.name}" SOURCEKEEP_KEYS="$PWD/{keep.keys.name}"' in install

    for command, expected_status, shown in rest:
        status, out, err = run(keep, command)
        printed = (err + out).replace(str(tmp_path), FOLDER)
        assert (status, steady(printed)) == (expected_status, steady(shown)), command


def test_the_readme_quotes_the_tutorial():
    (quoted,) = re.findall(r"(?ms)^```console\n(.*?)^```$", (ROOT / "README.md").read_text())
    transcript = "".join(f"$ {command}\n{shown}" for command, _, shown in steps())
    for exchange in re.split(r"(?m)^(?=\$ )", quoted):
        lines = [".*\n" if line.strip() == "..." else re.escape(line) for line in exchange.splitlines(keepends=True)]
        assert re.search("".join(lines), transcript), exchange
