"""Random histories of governance, checked against a plain model."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from support.keep import DAY, Keep, event
from support.models import ScriptedServer, echo

subjects, histories = st.sampled_from("ab"), st.sampled_from(["short", "standard"])


@dataclass
class Said:
    record: dict
    deadline: float
    erased: bool = False
    lost: bool = False
    accepted: bool = False


class Governance(RuleBasedStateMachine):
    """The model knows the true time. The ledger's clock may be wrong, and nobody ever confirms it."""

    def __init__(self):
        super().__init__()
        self.folder, self.server = tempfile.TemporaryDirectory(), ScriptedServer()
        self.keep = Keep.new(Path(self.folder.name, "keep"))
        self.keep.configure(self.server.settings())
        self.keep("store", "add", "notes", "--kind", "notes", "--writer", "remote", "--drill-every", "30d")
        self.said, self.holds, self.backed_up = [], {}, None
        self.interval, self.proven_until = 30 * DAY, 0
        self.writer_fails = False  # as far as any drill or repair has found

    def teardown(self):
        self.keep("verify")
        self.server.shutdown()
        self.server.server_close()
        self.folder.cleanup()

    @property
    def now(self):
        return self.keep.clock.now() - self.keep.clock.error

    def retained(self, said):
        return not said.erased and not said.lost and self.now < said.deadline

    def shown(self, said):
        """A clock that is ahead hides more, for as long as it is."""
        return self.retained(said) and self.keep.clock.now() < said.deadline

    def missing(self):
        return [said for said in self.said if not self.retained(said) and not said.accepted]

    def note_run(self, reply, proves):
        if any(reason["code"] == "model_failed" for reason in reply["reasons"]):
            self.writer_fails = True
        elif reply["spent"]["model_calls"] and not reply["reasons"]:
            self.writer_fails = False
        if proves:
            self.proven_until = self.now + 2 * self.interval

    @initialize()
    def begin(self):
        for subject, history in (("a", "short"), ("a", "standard"), ("b", "standard")):
            self.ingest(subject, history)
        self.repair(accept=False, full=False, broken=False)
        self.backup()

    @rule(subject=subjects, history=histories)
    def ingest(self, subject, history):
        self.keep.advance(1)
        number = len(self.said)
        record = event(subject, history, str(number), f"My order is QX-{number}00.", time=self.keep.time())
        assert self.keep.ingest([record], "--retention", history)["events"] == 1
        # Time moves by days or by seconds, and is looked at only between deadlines.
        self.said.append(Said(record, self.now // DAY * DAY + (10.5 if history == "short" else 365.5) * DAY))

    @rule()
    def import_the_deleted_again(self):
        deleted = [said.record for said in self.said if not self.retained(said) and not said.lost]
        assert self.keep.ingest(deleted)["events"] == 0

    @rule(subject=subjects)
    def toggle_hold(self, subject):
        if subject in self.holds:
            self.keep("hold", "release", self.holds.pop(subject))
        else:
            self.holds[subject] = self.keep("hold", "add", "--subject", subject, "--reason", "r")["id"]

    @rule(data=st.data(), depth=st.integers(1, 3))
    def erase(self, data, depth):
        if not (candidates := list(filter(self.retained, self.said))):
            return
        record, keys = data.draw(st.sampled_from(candidates)).record, ["subject", "history", "id"][:depth]
        flags = [f"--{'event' if key == 'id' else key}={record[key]}" for key in keys]
        held = record["subject"] in self.holds
        self.keep("erase", *flags, "--yes", exit=5 if held else 0)
        for said in self.said:
            said.erased |= not held and all(said.record[key] == record[key] for key in keys)

    @rule(days=st.sampled_from([4, 12]))
    def advance(self, days):
        self.keep.advance(days * DAY)

    @rule(days=st.sampled_from([0, 0, 2, 100, -4]))
    def set_the_clock_wrong_by(self, days):
        self.keep.clock.error = days * DAY

    @rule()
    def sweep(self):
        self.keep("sweep", exit=None if self.keep.clock.error else 0)

    @rule(broken=st.booleans())
    def drill(self, broken):
        self.server.write = (lambda said: (400, {})) if broken else echo
        reply = self.keep("drill", "notes", exit=None)
        self.note_run(reply, reply["passed"])

    @rule(accept=st.booleans(), full=st.booleans(), broken=st.sampled_from([False, False, True]))
    def repair(self, accept, full, broken):
        self.server.write = (lambda said: (400, {})) if broken else echo
        reply = self.keep("repair", "notes", *["--accept-loss"] * accept, *["--full"] * full, exit=None)
        self.note_run(reply, reply["from_scratch"])
        if reply["activated"]:
            assert sorted(self.keep.items()) == sorted(said.record["text"] for said in self.said if self.shown(said))
            assert accept or not self.missing()
            for said in self.said:
                said.accepted = not self.retained(said)

    @rule(days=st.sampled_from([1, 30, 3000]))
    def set_interval(self, days):
        self.keep("store", "set", "notes", "--drill-every", f"{days}d")
        self.interval = days * DAY

    @rule()
    def rollback(self):
        self.keep("store", "rollback", "notes", exit=None)

    @rule()
    def backup(self):
        self.keep("backup", self.keep.folder / "backup")
        self.backed_up = [said.lost for said in self.said]

    @precondition(lambda self: self.backed_up)
    @rule()
    def restore(self):
        self.keep("restore", self.keep.folder / "backup", "--yes")
        for at, said in enumerate(self.said):
            said.lost = self.backed_up[at] if at < len(self.backed_up) else True

    @invariant()
    def reads_only_what_is_retained(self):
        expected = [said.record["text"] for said in self.said if self.shown(said)]
        assert self.keep.texts() == expected
        assert set(self.keep.items()) <= set(expected)

    @invariant()
    def is_recoverable_only_if_a_repair_would_succeed(self):
        verdict = self.keep("recoverable", "notes", exit=None)
        assert verdict["evidence"]["retained"] == sum(map(self.shown, self.said))
        if verdict["status"] == "recoverable":
            assert not self.missing() and not self.writer_fails and self.now <= self.proven_until
            self.server.write = echo
            with tempfile.TemporaryDirectory() as folder:
                copy = self.keep.copy(Path(folder, "copy"))
                assert copy("repair", "notes", "--full")["items"] == verdict["evidence"]["retained"]


TestGovernance = Governance.TestCase
TestGovernance.settings = settings(
    max_examples=8, stateful_step_count=20, phases=[Phase.generate]
)  # shrinking takes minutes
