"""What erasing a list of people costs, against erasing one. Run: python benchmarks/erase_list.py [PEOPLE]

It is measured in one ledger, first with no store and then with notes. The operations are timed in this process. The
program's start-up is timed apart, as `sourcekeep hold list`, which opens the ledger and does little else.
"""

import sys
import time
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

from measuring import SOURCEKEEP, run, seconds
from scratch import build, ledger_of
from workload import events

from sourcekeep.api.operations import erasure_lists, erasures
from sourcekeep.api.operations.calls import Call

SINGLES = 5  # The median leaves out the first, which also loads code and counts the store's totals.
EVENTS_A_PERSON = 6
SETTINGS = "[retention.standard]\nsource = '90d'\n[defaults]\nhybrid_search = false\n"


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float


def cost(work: Callable[[], object]) -> Cost:
    before = time.process_time()
    elapsed = seconds(work)
    return Cost(elapsed, time.process_time() - before)


def compare(name: str, call: Call, everyone: list[str], people: int, start_up: float) -> None:
    singles = [cost(lambda: erasures.erase(call, everyone.pop())) for _ in range(SINGLES)]
    one = Cost(*map(median, zip(*singles, strict=True)))

    def erase_list() -> None:
        report = erasure_lists.erase_subjects(call, [everyone.pop() for _ in range(people)])
        assert {subject.outcome for subject in report.subjects} == {"erased"}

    many = cost(erase_list)
    print(f"{name}: one person {one.seconds:.3f} s, {people} people {many.seconds:.2f} s")
    print(f"  as commands:      {(start_up + many.seconds) / (start_up + one.seconds):.1f} times")
    print(f"  without start-up: {many.seconds / one.seconds:.1f} times")
    print(f"  in processor time, without start-up: {many.processor_seconds / one.processor_seconds:.1f} times")


def main(people: int) -> None:
    everyone = [f"person-{number}" for number in range(2 * (people + SINGLES))]
    records = events(len(everyone) * EVENTS_A_PERSON, a_history=EVENTS_A_PERSON, histories_a_subject=1)
    with ledger_of(records, SETTINGS) as call:
        place = call.service.place
        environment = {"SOURCEKEEP_HOME": str(place.home), "SOURCEKEEP_KEYS": str(place.keys)}
        start_up = run(SOURCEKEEP, "hold", "list", env=environment).seconds
        print(f"Start-up: {start_up:.2f} s")

        compare("No store", call, everyone, people, start_up)
        build(call, "notes")
        compare("With notes", call, everyone, people, start_up)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 500)
