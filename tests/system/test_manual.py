"""Each page's commands are run as they are printed, by bash, in a folder that has the files that they name."""

import gzip
import json
import os
import re
import subprocess
import sys
import zipfile
from contextlib import ExitStack
from pathlib import Path

import pytest
import typer

from sourcekeep.api.cli.main import app
from sourcekeep.api.settings import settings
from sourcekeep.repair.builders.kg_schema import Schema, read_schema_file
from support import agent_logs, histories
from support.keep import KEYWORD_SEARCH, event
from support.outside import ROOT, free_port, need
from support.readers import FACTS, Model

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PROJECT_PAGES = [ROOT / "CONTRIBUTING.md", ROOT / "SECURITY.md"]
TUTORIAL = ROOT / "docs/tutorial.md"  # test_tutorial.py runs it
NOT_RUN = re.compile(r"^(make|pip|docker|kubectl|systemctl) ", re.M)
SAID = [("user", "My order is QX-7F3K."), ("assistant", "It ships on 14 March."), ("user", "I live in Leiden.")]


def flags_of(command):
    own = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
    return own.union(*map(flags_of, getattr(command, "commands", {}).values()))


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", page.read_text())


def anchors(page):
    """The anchors of a page's headings, as a code host makes them. `make docs` checks those of the site."""
    headings = re.findall(r"(?m)^#+ (.*)$", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def script(page):
    text = "".join(block for block in blocks(page, "sh") if not NOT_RUN.search(block))
    return re.sub(r"(?m)^(.*?) +# exits (\d)$", r'status=0; \1 || status=$?; [ "$status" = \2 ]', text)


def prepare(page, keep, folder, stack):
    """What the page takes for granted. Gives the variables that it uses."""
    if page == "README":
        (folder / "chats.jsonl").write_text(histories.openai(SAID))
        return {}
    variables = {"SOURCEKEEP_HOME": str(keep.home), "SOURCEKEEP_KEYS": str(keep.keys)}
    if page == "importing":
        with zipfile.ZipFile(folder / "chatgpt-export.zip", "w") as export:
            export.writestr("conversations.json", histories.chatgpt(SAID))
        for place, content in (
            (".claude/projects", histories.claude_code(SAID)),
            (".codex/sessions", histories.codex(SAID)),
        ):
            (folder / place).mkdir(parents=True)
            (folder / place / "log.jsonl").write_text(content)
        (tickets,) = [block for block in blocks(ROOT / "docs/importing.md", "json") if "tickets" in block]
        (folder / "tickets.json").write_text(tickets)
        (folder / "mail.csv").write_text("From,Subject,Body\nalice,Invoice 17,My order is QX-7F3K.\n")
        (folder / "chats.json").write_text(
            json.dumps({"subject": "bob", "messages": [{"role": "user", "content": "Hi."}]})
        )
        call = histories.model_call([SAID[0]], [SAID[1]]) | {"user.id": "alice"}
        (folder / "traces.jsonl.gz").write_bytes(
            gzip.compress(json.dumps(histories.otlp(histories.span("s1", 0, call))).encode())
        )
    elif page == "platform":
        keep.configure(blocks(ROOT / "docs/platform.md", "toml")[0].replace("rolling", 'embedder = "none"\nrolling'))
        (folder / "acme.jsonl").write_text(json.dumps(event("alice", "ticket-17", "1", SAID[0][1])))
    elif page == "watching":
        for place in ("shop", ".claude/projects", ".codex/sessions"):
            (folder / place).mkdir(parents=True)
        log = agent_logs.as_bytes(agent_logs.claude_code(2)).replace(b"/home/ada", bytes(folder))
        (folder / ".claude/projects/log.jsonl").write_bytes(log)
        keep.configure("".join(blocks(ROOT / "docs/watching.md", "toml")))
    elif page in ("migration", "bench"):
        for name, style in (("small", "then"), ("big", "now")):
            keep.configure((model := stack.enter_context(Model(style))).settings(name))
            stack.callback(model.shutdown)
        keep.ingest([event(subject, "h", thing, f"My {thing} has the code {code}.") for subject, thing, code in FACTS])
        keep.build("notes", None, "--writer", "small")
        asked = ({"subject": s, "question": f"What code has my {thing}?", "answer": code} for s, thing, code in FACTS)
        (folder / "probes.jsonl").write_text("\n".join(map(json.dumps, asked)))
    else:
        keep.ingest([event("alice", "ticket-17", str(at), text) for at, (_, text) in enumerate(SAID, 1)])
        keep.build("notes")
        (folder / "MEMORY.md").write_text("- Alice lives in Leiden.\n")
        variables["VERIFIER_KEY"] = keep("checkpoint")["verifier_key"]
        variables["SIGNER_KEY"] = keep("store", "export", "notes", "--format", "pam", "--out", folder / "x")[
            "public_key"
        ]
    return variables


@pytest.mark.models
@pytest.mark.parametrize(
    "page", [page for page in PAGES if script(page) and page != TUTORIAL], ids=lambda page: page.stem
)
def test_the_commands_run(page, real, tmp_path):
    if "curl " in script(page):
        need("curl")
    real.edit_settings(KEYWORD_SEARCH, "")
    (folder := tmp_path / "user").mkdir()
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("SOURCEKEEP_", "XDG_"))}
    with ExitStack() as stack:
        environment = inherited | {
            "HOME": str(folder),
            "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "SOURCEKEEP_PASSPHRASE": "only for tests",
            "no_proxy": os.environ.get("no_proxy", "") + ",127.0.0.1",
            **prepare(page.stem, real, folder, stack),
        }
        commands = script(page).replace("8750", str(free_port()))
        whole = f"set -euxo pipefail\ntrap 'for job in $(jobs -p); do kill $job; done; wait' EXIT\n{commands}"
        ran = subprocess.run(
            ["bash", "-c", whole], cwd=folder, env=environment, capture_output=True, text=True, timeout=600
        )
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_the_python_examples_run(served, monkeypatch):
    import sourcekeep

    for name, value in served.environment().items():
        monkeypatch.setenv(name, value)
    served.keep.ingest([event("alice", "h", "1", "My order is AA-1001.")])
    served.keep.build("notes")
    names = {"sourcekeep": sourcekeep}
    for block in blocks(ROOT / "docs/capture.md", "python")[1:]:  # test_adapters.py has the first one's three lines
        exec(block, names)
    names["capture"].close()
    assert "AA-1001" in names["prompt"] and "My order is QX-7F3L." in served.keep.texts()


@pytest.mark.parametrize("page", PAGES + PROJECT_PAGES, ids=lambda page: page.stem)
def test_the_settings_flags_and_links_exist(page, tmp_path):
    for block in blocks(page, "toml"):
        if block.startswith("[predicates]"):
            (tmp_path / "schema.toml").write_text(block)
            Schema.model_validate(read_schema_file(tmp_path / "schema.toml"))
        elif not block.startswith(
            "[project]"
        ):  # That is a plug-in's pyproject.toml, which the plug-ins' tests install.
            (tmp_path / settings.FILE_NAME).write_text(block)
            settings.load(tmp_path)
    prose = re.sub(r"(?ms)^```.*?^```$", "", page.read_text())
    flags = flags_of(typer.main.get_command(app))
    own = [code for code in re.findall(r"`([^`]+)`", prose) if not re.match("npm|python|codex|make", code)]
    assert set(re.findall(r"(?<![\w-])--[a-z][\w-]*", " ".join(own))) <= flags | {"--help"}
    for target, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), anchor


def test_the_index_and_the_site_list_every_page_in_the_same_order():
    in_index = re.findall(r"(?m)^\| \[.*?\]\(([\w-]+\.md)\)", (ROOT / "docs/index.md").read_text())
    on_site = re.findall(r"(?m)^ +- .*?\b([a-z][\w-]*\.md)$", (ROOT / "mkdocs.yml").read_text())
    assert ["index.md", *in_index] == on_site
    assert sorted(on_site) == sorted(page.name for page in ROOT.glob("docs/*.md"))


def test_the_rego_example_is_accepted_and_binds(built):
    rules, _ = blocks(ROOT / "docs/policy.md", "rego")
    (built.home / "policy").mkdir()
    (built.home / "policy/mine.rego").write_text(rules)
    built.configure(blocks(ROOT / "docs/policy.md", "toml")[0])
    built("policy", "apply", "--yes")
    built("export", "--subject", "alice-s", "--out", built.folder / "out", exit=5)
