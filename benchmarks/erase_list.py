"""What erasing a list of people costs, against erasing one. Run: python benchmarks/erase_list.py [PEOPLE]

Each repeat erases one person and then a list, in one ledger whose notes have been built. The operations are timed in
this process. The program's start-up is timed apart, as `sourcekeep hold list`, which opens the ledger and does little.
"""

import sys
from functools import partial
from statistics import median

from measuring import SOURCEKEEP, run, seconds
from scratch import build, ledger_of
from workload import events

from sourcekeep.api.operations import erasure_lists, erasures
from sourcekeep.api.operations.calls import Call

REPEATS = 3
EVENTS_A_PERSON = 6
SETTINGS = "[retention.standard]\nsource = '90d'\n[defaults]\nhybrid_search = false\n"


def erase_list(call: Call, subjects: list[str]) -> None:
    report = erasure_lists.erase_subjects(call, subjects)
    assert {subject.outcome for subject in report.subjects} == {"erased"}


def main(people: int) -> None:
    everyone = [f"person-{number}" for number in range(REPEATS * (people + 1) + 1)]
    records = events(len(everyone) * EVENTS_A_PERSON, a_history=EVENTS_A_PERSON, histories_a_subject=1)
    with ledger_of(records, SETTINGS) as call:
        build(call, "notes")
        erasures.erase(call, everyone.pop())  # The first one also loads code, and counts the store's totals.
        place = call.service.place
        environment = {"SOURCEKEEP_HOME": str(place.home), "SOURCEKEEP_KEYS": str(place.keys)}

        timings = []
        for _ in range(REPEATS):
            listed = [everyone.pop() for _ in range(people)]
            start_up = run(SOURCEKEEP, "hold", "list", env=environment).seconds
            one = seconds(lambda: erasures.erase(call, everyone.pop()))
            many = seconds(partial(erase_list, call, listed))
            timings.append((start_up, one, many))

    start_up, one, many = map(median, zip(*timings, strict=True))
    print(f"Medians of {REPEATS}: start-up {start_up:.2f} s, one person {one:.3f} s, {people} people {many:.2f} s")
    print(f"{people} against one, without start-up: {many / one:.1f} times")
    print(f"{people} against one, as commands: {(start_up + many) / (start_up + one):.1f} times")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 500)
