"""A throwaway ledger for benchmarks."""

import io
import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from sourcekeep.api.operations import rebuilding, stores
from sourcekeep.api.operations.calls import Call, call_as_owner
from sourcekeep.api.settings.wiring import Place, Service, initialise
from sourcekeep.ledger.importers.files import read_file
from sourcekeep.ledger.ingest.ingest import Ingest
from sourcekeep.repair.operations.repair_requests import RepairRequest
from sourcekeep.repair.stores.options import Kind


@contextmanager
def ledger_of(records: Iterable[Any], settings: str = "") -> Iterator[Call]:
    with tempfile.TemporaryDirectory() as folder:
        place = Place(Path(folder, "home"), Path(folder, "keys"))
        initialise(place)
        if settings:
            place.settings_path.write_text(settings)
        with closing(Service(place)) as service:
            lines = io.BytesIO("\n".join(map(json.dumps, records)).encode())
            Ingest(service.ledger, call_as_owner(service).caller).add(read_file(lines, "benchmark", None))
            yield call_as_owner(service)


def build(call: Call, kind: Kind, **options: Any) -> dict[str, Any]:
    """Build a store named for its kind. Gives the dry run's estimate beside what was spent."""
    stores.add_store(call, kind, kind, options)
    estimate = rebuilding.repair(call, kind, RepairRequest(dry_run=True)).estimate
    report = rebuilding.repair(call, kind, RepairRequest())
    return {"estimate": estimate, "spent": report.spent, "coverage": report.coverage, "reasons": report.reasons}
