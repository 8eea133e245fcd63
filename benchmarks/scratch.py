"""A throwaway ledger for benchmarks."""

import io
import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from sourcekeep.api.settings.wiring import Place, Service, initialise
from sourcekeep.ledger.core.ledger import Caller
from sourcekeep.ledger.importers.files import read_file
from sourcekeep.ledger.ingest.ingest import Ingest
from sourcekeep.policy.decisions import owner
from sourcekeep.repair.operations import registry, repairs
from sourcekeep.repair.stores.options import Kind
from sourcekeep.repair.stores.runtime import Runtime

CALLER = Caller(owner("default"), "default")


@contextmanager
def ledger_of(records: Iterable[Any]) -> Iterator[Runtime]:
    with tempfile.TemporaryDirectory() as folder:
        place = Place(Path(folder, "home"), Path(folder, "keys"))
        initialise(place)
        with closing(Service(place)) as service:
            lines = io.BytesIO("\n".join(map(json.dumps, records)).encode())
            Ingest(service.ledger, CALLER).add(read_file(lines, "benchmark", None))
            yield service.runtime


def build(runtime: Runtime, kind: Kind, **options: Any) -> dict[str, Any]:
    """Build a store named for its kind. Gives the dry run's estimate beside what was spent."""
    registry.add(runtime, CALLER, kind, kind, options)
    estimate = repairs.repair(runtime, CALLER, kind, repairs.RepairRequest(dry_run=True)).estimate
    report = repairs.repair(runtime, CALLER, kind, repairs.RepairRequest())
    return {"estimate": estimate, "spent": report.spent, "coverage": report.coverage, "reasons": report.reasons}
