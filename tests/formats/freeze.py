"""Freeze today's storage format: PYTHONPATH=tests python tests/formats/freeze.py NUMBER

The archive holds a ledger, its keys (for tests only), what else a user may have kept, and what commands then said.
Once it is committed it is never made again.
"""

import json
import os
import sys
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

from sourcekeep import Capture
from sourcekeep.api.operations import watching
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.api.settings.wiring import Service
from support.keep import DAY, PEOPLE, Keep, event
from support.outside import free_port

RECORDED = [
    *PEOPLE,
    event("bobby-s", "ticket-three", "3", "I live in Reykjavík.", corrects="2"),
    event("carol-s", "ticket-four", "1", "My order is CC-1001.", also_about=["bobby-s"]),
    event("erased-s", "ticket-five", "1", "My order is EE-5005."),
]
ASKED = [
    "events --original",
    "histories",
    "hold list",
    "receipt list",
    "token list",
    "audit --action erase",
    *(f"store items {name}" for name in ("notes", "kg", "embeddings")),
    "tenant list",
    *(
        f"{command} --tenant acme"
        for command in ("subjects", "erasure-request list", "store tags notes", "spending --since 30d")
    ),
    *(f"{command} --tenant acme" for command in ("store items notes", "store diff notes", "store items theirs")),
]
ACME = """
[stores.notes]
tenant = "acme"
kind = "notes"
rolling = true
embedder = "minilm"
probes = "../probes.jsonl"
drill_every = "30d"

[adoptable.theirs]
tenant = "acme"
kind = "markdown"
path = "../THEIRS.md"

[sinks.memory]
tenant = "acme"
kind = "markdown"
path = "../MEMORY.md"
classes = ["standard"]

[watch.logs]
tenant = "acme"
path = "../logs"

[budget]
tokens_per_month = 1_000_000
"""


def fill_other_tenants(keep):
    """Store one of each thing that format 1 did not have."""

    def in_acme(*arguments):
        return keep(*arguments, "--tenant", "acme")

    (keep.folder / "logs").mkdir()
    (keep.folder / "logs" / "log.jsonl").write_text("".join(json.dumps(each) + "\n" for each in PEOPLE))
    (keep.folder / "THEIRS.md").write_text("- Alice's order is QX-7F3K.\n")
    probe = {"subject": "alice-s", "question": "What is my order?", "answer": "QX-7F3K", "tags": ["orders"]}
    (keep.folder / "probes.jsonl").write_text(json.dumps(probe))
    keep.configure(ACME)
    with closing(Service(keep.place)) as service:
        watching.look(call_as_owner(service, "acme"), "logs")

    keep("apply", "--yes")
    in_acme("repair", "notes")
    in_acme("store", "publish", "notes", "--sink", "memory")
    memory = keep.folder / "MEMORY.md"
    memory.write_text(memory.read_text().replace("ZZ9PLU", "ZZ9PLX"))
    in_acme("store", "publish", "notes", "--sink", "memory")
    in_acme("store", "adopt", "theirs", "theirs", "--subject", "alice-s", "--keep-copy")
    keep.ingest([event("bobby-s", "ticket-seven", "1", "My seat is 14C.")], "--tenant", "acme")
    in_acme("repair", "notes", "--no-activate")
    in_acme("subjects", "link", "alice-s", "C-1815")
    in_acme("erasure-request", "add", "--subject", "bobby-s")

    keep.ingest(PEOPLE, "--tenant", "closed")
    keep("tenant", "close", "closed", "--yes")
    keep("keys", "rotate")


def fill(keep):
    keep.ingest(RECORDED)
    keep.ingest([event("dora-s", "ticket-six", "1", "My order is DD-4004.")], "--retention", "remembered")
    for kind in ("notes", "kg", "embeddings"):
        keep.build(kind, None, "--drill-every", "30d")
    fill_other_tenants(keep)
    keep("backup", keep.folder / "before-erasure.backup")
    keep("hold", "add", "--subject", "carol-s", "--reason", "A dispute")
    keep("erase", "--subject", "erased-s", "--yes", "--receipt", keep.folder / "receipt.json")
    keep("erase", "--history", "ticket-one", "--event", "2", "--yes")
    keep.advance(11 * DAY)
    keep("sweep")
    for kind in ("notes", "kg", "embeddings"):
        keep("repair", kind, "--accept-loss")
        keep("drill", kind)
    token = keep("token", "create", "--role", "agent")["token"]
    key = keep("capture-key")["key"]
    with Capture(f"http://127.0.0.1:{free_port()}", token, spool=keep.folder / "spool", key=key) as capture:
        capture.record("Sent from the spool.", subject="spooled-s")
    keep("keys", "backup", keep.folder / "keys.backup")
    replies = {command: keep(*command.split()) for command in ASKED}
    return {"passed": keep.clock.passed, "token": token, "recorded": RECORDED, "replies": replies, **keep("checkpoint")}


if __name__ == "__main__":
    os.environ["SOURCEKEEP_PASSPHRASE"] = "only for tests"
    with tempfile.TemporaryDirectory() as top:
        keep = Keep.new(Path(top, "keep"))
        (keep.folder / "expected.json").write_text(json.dumps(fill(keep), indent=1))
        with zipfile.ZipFile(Path(__file__).with_name(f"{int(sys.argv[1])}.zip"), "x", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(keep.folder.rglob("*")):
                if path.is_file() and not path.name.startswith("input-") and "locks" not in path.parts:
                    archive.write(path, path.relative_to(keep.folder))
