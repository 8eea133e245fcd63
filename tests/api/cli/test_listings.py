"""Nothing that a user wrote can pass for another row, or give orders to a terminal."""

import json
import re

from support.keep import event

ORDERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
# The writer makes a note of each line, so a note may begin with the word. Its citation shows that it is a real row.
FORGED_ROW = re.compile(r"(?m)^ {0,3}FORGED(?!.*  \[quoted; ada )")


def hostile(text):
    breaks = "".join(f"{line_break}FORGED" for line_break in ("\n", "\r", "\x0b", "\x85", "\u2028"))
    return f"{text}{breaks} \x1b[2J\x9b1A\x08\u202e x"


def test_no_listing_lets_a_name_or_a_text_begin_a_row_or_move_the_cursor(keep):
    subject, text = hostile("ada"), hostile("My order is QX-7F3K,")
    events = keep.file([event(subject, hostile("chat"), hostile("1"), text, name=hostile("Ada"))])
    changed = keep.file([event(subject, hostile("chat"), hostile("1"), "Another text.")])
    queries = keep.file([{"query": hostile("QX-7F3K")}])
    keep.configure('[sinks.file]\nkind = "markdown"\npath = "NOTES.md"\nclasses = ["standard"]')

    for command in (
        ("ingest", events, "--dry-run"),
        ("ingest", events),
        ("ingest", changed),
        ("store", "add", "notes", "--kind", "notes"),
        ("repair", "notes"),
        ("hold", "add", "--subject", subject, "--reason", hostile("case")),
        ("erasure-request", "add", "--subject", subject),
        ("token", "create", "--role", "agent", "--label", hostile("bot")),
        ("events",),
        ("histories",),
        ("store", "items", "notes"),
        ("store", "diff", "notes"),
        ("store", "show", hostile("nope")),
        ("search", "notes", "QX-7F3K"),
        ("search", "notes", "--queries", queries),
        ("context", "notes", "QX-7F3K"),
        ("recoverable", "notes", "--by-subject"),
        ("hold", "list"),
        ("erasure-request", "list"),
        ("token", "list"),
        ("audit",),
        ("erase", "--subject", subject.upper(), "--exact", "--dry-run"),
        ("export", "--subject", subject),
        ("store", "publish", "notes", "--sink", "file"),
    ):
        _, out, err = keep.run(*command)
        assert out or err, command
        assert not FORGED_ROW.search(f"{out}\n{err}") and not ORDERS.search(out + err), (command, out, err)

    _headline, *rows = keep.run("store", "items", "notes")[1].splitlines()
    assert len(rows) == len(keep.items()) and all("FORGED" in row for row in rows)
    published = (keep.home / "NOTES.md").read_bytes().decode()
    assert "FORGED" in published and not FORGED_ROW.search(published) and not ORDERS.search(published)

    as_json = keep.run("events", "--json")[1]
    assert not ORDERS.search(as_json) and json.loads(as_json)["events"][0]["text"] == text


def test_the_further_lines_of_an_event_are_indented(keep):
    keep.ingest([event("ada", "h", "1", "One\r\nTwo\u2028\tThree")])
    assert keep.run("events")[1].endswith(" ada/h/1 user: One\n    Two\n        Three\n")
