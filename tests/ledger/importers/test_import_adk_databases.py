"""The databases in which Google's Agent Development Kit keeps its sessions."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import psycopg
import pytest

from support.importing import records

pytestmark = pytest.mark.sqlite_only

START = 1_760_000_000
KEYS = "id TEXT, app_name TEXT, user_id TEXT, session_id TEXT, invocation_id TEXT, timestamp TIMESTAMP"
SAID = [("user", "Is it raining?"), ("guide", "It is not.")]
EVENTS = [
    {"id": f"e{9 - n}", "author": author, "timestamp": START + n + 0.9498577, "content": {"parts": [{"text": text}]}}
    for n, (author, text) in enumerate(SAID)
]


def fill(database, *, is_old, mark="?", json_type="TEXT"):
    columns = f"event_data {json_type}"
    if is_old:
        columns = f"author TEXT, content {json_type}, input_transcription {json_type}, actions BYTEA"
    database.execute(f"CREATE TABLE events ({KEYS}, {columns})")
    for user in ("ann", "bob"):
        for event in reversed(EVENTS):
            time = datetime.fromtimestamp(event["timestamp"], UTC).strftime("%Y-%m-%d %H:%M:%S.%f")
            own = [event["author"], json.dumps(event["content"]), "null", b"\x80"] if is_old else [json.dumps(event)]
            row = [event["id"], "app", user, "trip", "run", time, *own]
            database.execute(f"INSERT INTO events VALUES ({', '.join([mark] * len(row))})", row)


def in_sqlite(folder, *, is_old):
    with closing(sqlite3.connect(folder / "session.db")) as database, database:
        fill(database, is_old=is_old)
    return folder / "session.db"


@pytest.mark.parametrize("is_old", [False, True])
def test_each_users_session_is_read_in_order_of_time(tmp_path, is_old):
    read = records(in_sqlite(tmp_path, is_old=is_old).read_bytes(), subject=None)
    assert [(record.subject, record.history, record.role, record.text, record.time) for record in read] == [
        (user, "trip", *said)
        for user in ("ann", "bob")
        for said in [("user", "Is it raining?", START + 0.949858), ("assistant", "It is not.", START + 1.949858)]
    ]


@pytest.mark.parametrize("is_old", [False, True])
def test_a_session_that_is_also_in_a_file_is_recorded_once(keep, tmp_path, is_old):
    assert keep("ingest", in_sqlite(tmp_path, is_old=is_old))["events"] == 4
    assert keep.ingest([{"id": "trip", "events": EVENTS}], "--subject", "ann")["duplicates"] == 2


@pytest.mark.parametrize("is_old", [False, True])
def test_the_sessions_may_be_in_postgresql(keep, postgres, is_old):
    url = postgres.new_database()
    with psycopg.connect(url) as database:
        fill(database, is_old=is_old, mark="%s", json_type="JSONB")
    assert keep("ingest", url)["events"] == 4
    assert [event["text"] for event in keep("events", "--subject", "bob")["events"]] == [text for _, text in SAID]
