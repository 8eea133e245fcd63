"""A ledger of 1,000,000 events against one of 100,000, with 200 events to a subject and extractive notes.

Each figure is of a whole command, and is measured once, since building the larger store takes minutes.
"""

from collections.abc import Iterator
from contextlib import ExitStack

import workload
from measuring import SOURCEKEEP, Bench, Figure, Ran, run


class _Ledger:
    def __init__(self, bench: Bench, stack: ExitStack, events: int):
        self._place = stack.enter_context(bench.ledger())
        file = workload.write_events(bench.folder / "events.jsonl", events)
        self.built = {"ingest": self._run("ingest", file)}
        self._run("store", "add", "notes", "--kind", "notes", "--embedder", "none")
        self.built |= {"repair": self._run("repair", "notes"), "verify": self._run("verify")}

    def _run(self, *command: object) -> Ran:
        return run(SOURCEKEEP, *command, "--json", env=self._place)


def measure(bench: Bench) -> Iterator[Figure]:
    few = bench.size(100_000, least=2000)
    baseline, at = f"at {few:,}", f"at {10 * few:,} events"
    with ExitStack() as stack:
        small, large = (_Ledger(bench, stack, events) for events in (few, 10 * few))
        for name, ran in large.built.items():
            pairs = [(ran.peak_megabytes, small.built[name].peak_megabytes)]
            yield Figure(f"peak memory of {name}, {at}", baseline, "MB", pairs, at_most=1.5)
            yield Figure(f"time of {name}, {at}", baseline, "s", [(ran.seconds, small.built[name].seconds)])
