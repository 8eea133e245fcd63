"""`sourcekeep ingest`, as a whole process, against a script that fills a plain SQLite table."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import workload
from measuring import SOURCEKEEP, Bench, Figure, run

_PLAIN = Path(__file__).parents[1] / "baselines" / "plain_sqlite.py"


def measure(bench: Bench) -> Iterator[Figure]:
    count = bench.size(200_000)
    file = workload.write_events(bench.folder / "events.jsonl", count)

    def ours() -> float:
        with bench.ledger() as place:
            ran = run(SOURCEKEEP, "ingest", file, "--json", env=place)
        assert json.loads(ran.output)["events"] == count
        return count / ran.seconds

    def plain() -> float:
        with bench.scratch() as folder:
            return count / run(sys.executable, _PLAIN, file, folder / "plain.db").seconds

    work = f"{count:,} events of {workload.EVENT_BYTES} bytes, 50 to a history, whole process"
    yield Figure(work, "plain SQLite", "events a second", bench.pairs(ours, plain), at_least=0.65)
