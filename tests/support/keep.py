"""Drive the command line in this process, on a ledger whose clock the test moves."""

import io
import json
import shutil
import sqlite3
import sys
from contextlib import closing, redirect_stderr, redirect_stdout
from copy import copy
from pathlib import Path
from unittest.mock import patch

import pytest

from sourcekeep.api.cli.main import run
from sourcekeep.api.settings.wiring import Place, Service
from sourcekeep.ledger.base.times import Clock, iso
from sourcekeep.ledger.deletion import applied_policy

SOURCEKEEP = str(Path(sys.executable).with_name("sourcekeep"))
TOKEN_ROLES = ("agent", "operator", "privacy", "auditor", "admin")
DAY = 86400
START = 1_800_000_000.0
CLASSES = """
[retention.short]
source = "10d"
[retention.remembered]
source = "10d"
memory = "30d"
[retention.fixed]
source = "30d"
minimum = "5d"
[retention.dated]
source = "10d"
clock = "event"
"""
# Most tests count the tokens of a writer alone, and have no time to load an embedder.
KEYWORD_SEARCH = "[defaults]\nhybrid_search = false"


class TestClock(Clock):
    __test__ = False

    def __init__(self):
        self.passed = self.error = self.booted = 0.0
        self.boot = "boot"

    def now(self):
        return START + self.passed + self.error

    def uptime(self):
        return self.boot, self.passed - self.booted

    def reboot(self):
        self.boot, self.booted = self.boot + "+", self.passed


def event(subject, history, id, text, **more):
    return {"subject": subject, "history": history, "id": id, "text": text, **more}


PEOPLE = [
    event("alice-s", "ticket-one", "1", "My order is QX-7F3K."),
    event("alice-s", "ticket-one", "2", "My email is marmot@example.org."),
    event("alice-s", "ticket-two", "1", "My reservation is ZZ9PLU."),
    event("bobby-s", "ticket-three", "1", "My order is BB-20931."),
    event("bobby-s", "ticket-three", "2", "I live in Ouagadougou."),
]


class Keep:
    def __init__(self, folder):
        self.folder, self.clock = folder, TestClock()
        self.home, self.keys = folder / "home", folder / "keys"
        self.database, self.files = self.home / "ledger.db", 0
        self.postgres = self.url = None
        self._was_opened = True  # since `new` made it, if it did

    def scale_out(self, postgres, vault):
        self.postgres, self.url, self.database = postgres, postgres.new_database(), "postgresql"
        self.configure(f'[database]\nurl = "{self.url}"')
        if vault:
            self.configure(f'[vault]\nurl = "{vault.url}"')

    @classmethod
    def new(cls, folder, postgres=None, vault=None):
        keep = cls(folder)
        if postgres:
            keep.home.mkdir(parents=True)
            keep.scale_out(postgres, vault)
        keep("init")
        keep.configure(CLASSES)
        keep.configure(KEYWORD_SEARCH)
        keep._was_opened = False
        return keep

    @property
    def place(self):
        self._was_opened = True
        return Place(self.home, self.keys, self.clock)

    @property
    def key_folder(self):
        return next(self.keys.iterdir())

    def run(self, *arguments):
        """The exit status, standard output and standard error."""
        out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
        with patch.object(Place, "from_environment", lambda: self.place), redirect_stdout(out), redirect_stderr(err):
            status = run(list(map(str, arguments)))
        out.flush()
        assert "Something unexpected" not in err.getvalue(), err.getvalue()
        return status, out.buffer.getvalue().decode(), err.getvalue()

    def __call__(self, *arguments, exit=0):
        status, out, err = self.run(*arguments, "--json")
        assert exit is None or status == exit, (status, out, err)
        return json.loads(out)

    def configure(self, text):
        with (self.home / "sourcekeep.toml").open("a") as settings:
            settings.write(text + "\n")

    def edit_settings(self, old, new):
        path = self.home / "sourcekeep.toml"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def apply_rego(self, rules):
        """Put rules of the user's own in force, as the manual says."""
        (self.home / "rules").mkdir()
        (self.home / "rules" / "mine.rego").write_text(f"package sourcekeep\n{rules}")
        self.configure('[policy]\nfolder = "rules"')
        self("policy", "apply", "--yes")

    def force_rego(self, files):
        """Store a policy without today's checks, as an earlier release may have."""
        with closing(Service(self.place)) as service, service.ledger.write() as tx:
            applied_policy.put_in_force(tx, files)

    def file(self, content):
        self.files += 1
        path = self.folder / f"input-{self.files}"
        path.write_bytes(
            content if isinstance(content, bytes) else "".join(json.dumps(r) + "\n" for r in content).encode()
        )
        return path

    def ingest(self, records, *options, exit=0):
        return self("ingest", self.file(records), *options, exit=exit)

    def build(self, name="notes", kind=None, *options):
        self("store", "add", name, "--kind", kind or name, *options)
        return self("repair", name)

    def texts(self, *options):
        return [each["text"] for each in self("events", *options)["events"]]

    def items(self, store="notes", *options):
        return [each["text"] for each in self("store", "items", store, *options)["items"]]

    def verdict(self, store="notes", *options):
        status, out, _ = self.run("recoverable", store, *options, "--json")
        verdict = json.loads(out)
        assert status == {"recoverable": 0, "unproven": 3, "unavailable": 4}[verdict["status"]]
        return verdict["status"], *codes(verdict)

    def advance(self, seconds):
        self.clock.passed += seconds

    def time(self, offset=0):
        return iso(self.clock.now() + offset)

    def sql(self, statement, *values):
        self._was_opened = True
        if self.postgres:
            return self.postgres.sql(statement.replace("?", "%s"), *values, url=self.url)
        with closing(sqlite3.connect(self.database)) as db, db:
            return db.execute(statement, values).fetchall()

    def copy(self, folder):
        other = Keep(folder)
        shutil.copytree(self.folder, folder)
        other.clock, other.files = copy(self.clock), self.files
        return other

    def is_new(self, like):
        """Whether nothing has been done to this ledger since `init`, and it has the other's settings."""
        settings, others = ((keep.home / "sourcekeep.toml").read_text() for keep in (self, like))
        return not self._was_opened and self.clock.now() == START and settings == others

    def become_copy_of(self, other):
        shutil.rmtree(self.folder)
        shutil.copytree(other.folder, self.folder)
        self.files, self._was_opened = other.files, True

    def bytes_at_rest(self):
        if self.postgres:
            tables = self.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
            return repr([self.sql(f"SELECT * FROM {name}") for (name,) in tables]).encode()
        return b"\n".join(p.read_bytes() for top in (self.home, self.keys) for p in top.rglob("*") if p.is_file())


def codes(reply):
    return [reason["code"] for reason in reply["reasons"]]


def on_sqlite(*cases):
    """Cases of a `both_backends` test that ask nothing of the database that its other cases do not."""
    return [pytest.param(case, marks=pytest.mark.sqlite_only) for case in cases]
