"""The library's fastest path against those of attestari and areev. All parse the same file, encrypt and commit."""

import sys
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import workload
from measuring import Bench, Figure, NotMeasured, run, seconds

from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.api.settings.wiring import Place, Service, initialise
from sourcekeep.ledger.importers.files import read_file
from sourcekeep.ledger.ingest.ingest import Ingest

_OTHERS = Path(__file__).parents[1] / "baselines" / "other_libraries.py"


def measure(bench: Bench) -> Iterator[Figure]:
    try:
        versions = {name: version(name) for name in ("attestari", "areev")}
    except PackageNotFoundError:
        raise NotMeasured("it needs: pip install attestari areev") from None
    count = bench.size(200_000)
    file = workload.write_events(bench.folder / "events.jsonl", count)
    for name, number in versions.items():
        pairs = bench.pairs(partial(_ours, bench, file, count), partial(_theirs, bench, file, name), repeats=3)
        yield Figure(f"{count:,} events through the library", f"{name} {number}", "events a second", pairs, at_least=5)


def _ours(bench: Bench, file: Path, count: int) -> float:
    with bench.scratch() as folder, file.open("rb") as lines:
        initialise(place := Place(folder / "home", folder / "keys"))
        with closing(Service(place)) as service:
            job = Ingest(service.ledger, call_as_owner(service).caller)
            taken = seconds(lambda: job.add(read_file(lines, file.name, None), ahead=True))
    assert job.report.events == count
    return count / taken


def _theirs(bench: Bench, file: Path, name: str) -> float:
    with bench.scratch() as folder:
        return float(run(sys.executable, _OTHERS, name, file, folder / "store.db").output)
