"""A coding agent's history and notes are kept by a real server, through a restart and the loss of every file."""

import shutil

from sourcekeep.ledger.base.times import iso
from support.agent_logs import BEGAN, SHOP, as_bytes, folder_in
from support.outside import wait_for

SAID = [
    "We decided to use Postgres for billing.",
    "The report is due on 9 March.",
    "My order is QX-7F3K.",
    "We decided to ship on Fridays.",
]


def line(number):
    place = {"uuid": f"u{number}", "parentUuid": f"u{number - 1}", "sessionId": "s-1", "cwd": folder_in(number)}
    message = {"role": "user", "content": SAID[number]}
    return as_bytes([{"type": "user", **place, "timestamp": iso(BEGAN + number), "message": message}])


def test_each_message_is_recorded_once_and_deleted_notes_come_back_corrected(real, tmp_path):
    (logs := tmp_path / "projects/-home-ada-shop").mkdir(parents=True)
    (memory := tmp_path / "projects/MEMORY.md").write_text("# My own notes\n")
    real.configure(f'[watch.claude]\npath = "{logs.parent}"\nby_project = true\nevery = "1s"')
    real.configure(f'[sinks.memory]\nkind = "markdown"\npath = "{memory}"\nclasses = ["standard"]\nfollow = true')
    real.configure('[sweep]\nevery = "1s"')

    def append(content):
        with (logs / "s-1.jsonl").open("ab") as log:
            log.write(content)

    def messages():
        events = real("events", "--subject", SHOP, exit=None).get("events", [])
        return [event["text"] for event in events if event["id"] in ("u0", "u1", "u2", "u3")]

    def is_well(http):
        return 'sourcekeep_watch_failed{tenant="default",watch="claude"} 0.0' in http.get("/metrics").text

    append(line(0))
    with real.serving("operator") as http:
        wait_for(lambda: messages() == SAID[:1])
        append(line(1) + line(2) + line(3)[:90])
        wait_for(lambda: messages() == SAID[:3])
        assert is_well(http)
        real.build("notes", None, "--subject", SHOP, "--refresh-every", "1s")
        real("store", "publish", "notes", "--sink", "memory")
    assert "watch" not in real.server_log

    append(line(3)[90:])
    kept = [text for text in memory.read_text().splitlines(keepends=True) if "QX-7F3K" not in text]
    memory.write_text("".join(kept).replace("use Postgres", "use SQLite"))
    with real.serving("operator") as http:
        wait_for(lambda: "ship on Fridays" in memory.read_text())
        shutil.rmtree(logs)
        memory.unlink()
        # A publication that is under way may first leave an empty file, which the next one fills.
        wait_for(lambda: memory.exists() and "ship on Fridays" in memory.read_text())
        wait_for(lambda: real.sql("SELECT files FROM watches") == [(1,)])
        assert is_well(http)
    assert "projects" not in real.server_log

    assert messages() == SAID
    notes = memory.read_text()
    assert all(words in notes for words in ("use SQLite", "9 March", "ship on Fridays"))
    assert "Postgres" not in notes and "QX-7F3K" not in notes
