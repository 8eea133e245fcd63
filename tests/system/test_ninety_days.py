"""Ninety seeded days of appends, expiry, erasures, holds, refreshes, drills, one migration and planted faults.

One store is rolling and one is not. After every step, each verdict must be the one that a full survey gives.
"""

import random

import pytest

from sourcekeep.api.operations import erasures, holds, oversight, rebuilding, verdicts
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.ledger.importers import native
from sourcekeep.ledger.ingest.ingest import Ingest
from sourcekeep.repair.operations.repair_requests import RepairRequest
from sourcekeep.repair.stores import stores
from sourcekeep.repair.upkeep import timetable
from sourcekeep.repair.verdict import recoverability
from sourcekeep.repair.verdict.running_totals import StoreTotals
from support.keep import DAY, event
from support.migrations import ASKED, plan, said
from support.readers import Model

STORES = ("notes", "strict")
RETENTION_DAYS = 10


class Simulation:
    def __init__(self, keep, service, model):
        self.keep, self.model = keep, model
        self.call = call_as_owner(service)
        self.chance = random.Random(90)
        self.day = 0
        self.expires = {}  # by (subject, history, id), the day on which each event that may be used goes
        self.holds = {}  # by subject

    # What happens on an ordinary day

    def append(self):
        arrivals = []
        for number in range(self.chance.randint(1, 3)):
            subject = f"person-{self.day // 2 + self.chance.randrange(4)}"
            arrivals.append(event(subject, f"day-{self.day}", str(number), f"My order is QX-{self.day}0{number}7."))
        records = [native.to_record("event", arrival, None, None) for arrival in arrivals]
        Ingest(self.call.ledger, self.call.caller, retention="short", live=True).add(records)
        self.expires |= {(each["subject"], each["history"], each["id"]): self.day + RETENTION_DAYS for each in arrivals}

    def erase(self):
        chosen = self.chance.choice(sorted(self.expires))[: self.chance.randint(1, 3)]
        erasures.erase(self.call, *chosen, defer=True)
        self.expires = {name: day for name, day in self.expires.items() if name[: len(chosen)] != chosen}

    def hold_or_release(self):
        if self.holds:
            holds.release_hold(self.call, self.holds.popitem()[1])
        else:
            subject, _, _ = self.chance.choice(sorted(self.expires))
            self.holds[subject] = holds.add_hold(self.call, subject, None, "a case").id

    def sweep(self):
        erasures.sweep(self.call)

    def refresh(self):
        for name in STORES:
            with self.call.ledger.read() as tx:
                store = stores.find(self.call.runtime, tx, "default", name)
            if timetable.is_behind(store):
                report = rebuilding.repair(self.call, name, RepairRequest(refresh=True))
                assert report.activated
                assert not timetable.is_behind(store)

    def drill(self):
        return rebuilding.drill(self.call, "notes").passed

    def verify(self):
        return oversight.verify_ledger(self.call).ok

    def next_day(self):
        self.keep.advance(DAY)
        self.day += 1
        self.expires = {name: day for name, day in self.expires.items() if day > self.day}

    # Planted faults. Each is found by the check that should find it, seen to be a fault, and mended.

    def damage(self, table, edit, finder):
        where = f"{'id' if table == 'segments' else 'segment'} = {self._a_middle_segment().id}"
        self.keep.sql(f"CREATE TABLE spare AS SELECT * FROM {table} WHERE {where}")
        self.keep.sql(f"{edit} WHERE {where}")
        finder()
        self.expect_fault("corrupt")
        self.keep.sql(f"DELETE FROM {table} WHERE {where}")
        self.keep.sql(f"INSERT INTO {table} SELECT * FROM spare")
        self.keep.sql("DROP TABLE spare")
        assert self.verify()

    def lose_key(self):
        self.call.ledger.keystore.destroy([self._a_middle_segment().source_key])
        self.drill()
        self.expect_fault("key_missing")
        assert rebuilding.repair(self.call, "notes", RepairRequest(accept_loss=True)).activated

    def break_model(self):
        write, self.model.write = self.model.write, lambda material: (400, {})
        assert not self.drill()
        self.expect_fault("drill_failed")
        self.model.write = write
        assert self.drill()

    def expect_fault(self, code):
        verdict = verdicts.recoverable(self.call, "notes")
        assert (verdict.status, [(each.code, each.cause) for each in verdict.reasons]) == (
            "unavailable",
            [(code, "fault")],
        )

    def _a_middle_segment(self):
        with self.call.ledger.read() as tx:
            return stores.find(self.call.runtime, tx, "default", "notes").segments(tx)[5]

    # Looking

    def look(self, name="notes"):
        verdict = verdicts.recoverable(self.call, name)
        with self.call.ledger.read() as tx:
            counted = StoreTotals.of_active(tx, stores.find(self.call.runtime, tx, "default", name))
            assert not counted.were_wrong
            counted.count_afresh()
            assert verdict == recoverability.judge(counted), self.day
        return verdict


@pytest.mark.both_backends(vault=False)
def test_ninety_days(keep, service, as_if_large, request):
    old, new = Model("then"), Model("now")
    for model in (old, new):
        request.addfinalizer(model.server_close)
        request.addfinalizer(model.shutdown)
    keep.configure(old.settings("old") + new.settings("new"))
    keep.ingest(said(ASKED))
    keep.build("notes", None, "--writer", "old", "--rolling", "--drill-every", "6d")
    keep.build("strict", "notes", "--drill-every", "100d")
    service.follow_settings()

    simulation = Simulation(keep, service, old)
    damaged_event = "UPDATE events SET position = position + 100"
    special = {
        14: lambda: simulation.damage("events", damaged_event, simulation.drill),
        23: simulation.break_model,
        31: lambda: simulation.damage("segments", "DELETE FROM segments", simulation.verify),
        40: lambda: plan(keep),
        42: lambda: keep("migrate", "run", "m"),
        44: lambda: keep("migrate", "cutover", "m") and simulation.drill(),
        62: lambda: simulation.damage("events", "DELETE FROM events", simulation.verify),
        70: lambda: keep("keys", "rotate"),
        80: simulation.verify,
        83: simulation.lose_key,
    }
    odds = {simulation.erase: 0.25, simulation.hold_or_release: 0.12, simulation.sweep: 0.2, simulation.refresh: 0.3}

    for day in range(90):
        steps = [simulation.append, *(step for step, odd in odds.items() if simulation.chance.random() < odd)]
        steps += [simulation.drill] * (day % 10 == 9)
        steps += [special[day]] if day in special else []
        for step in steps:
            if step in (simulation.erase, simulation.hold_or_release) and not simulation.expires:
                continue
            step()
            verdict = simulation.look()
            assert verdict.status == "recoverable", (day, step, verdict.reasons)
            assert day >= 83 or verdict.evidence.retained == len(ASKED) + len(simulation.expires)
        if day % 5 == 0:
            assert {reason.cause for reason in simulation.look("strict").reasons} <= {"policy"} or day > 83
        simulation.next_day()

    simulation.refresh()
    strict = simulation.look("strict")
    assert (strict.status, strict.live.stale, strict.accepted_losses) == ("unavailable", 0, [])
    assert keep("store", "show", "notes")["writer"] == "new"
    assert {loss.reason for loss in simulation.look().accepted_losses} >= {"erased", "expired", "key_missing"}
