"""A tour of the main job, on invented support tickets, in a throwaway home."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from importlib import resources
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sourcekeep.api.operations import erasures, rebuilding, recall, stores, verdicts
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.api.presenters import rendering
from sourcekeep.api.settings import settings
from sourcekeep.api.settings.wiring import Place, Service, initialise
from sourcekeep.errors import Stopped
from sourcekeep.ledger.base.times import Clock
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Memory
from sourcekeep.ledger.importers.files import read_file
from sourcekeep.ledger.ingest.ingest import Ingest
from sourcekeep.repair.models.specs import EXTRACTIVE
from sourcekeep.repair.operations.repairs import RepairReport, RepairRequest
from sourcekeep.repair.recall import search
from sourcekeep.repair.stores.options import Kind
from sourcekeep.results import Appended

STORES: dict[str, Kind] = {"notes": "notes", "graph": "kg", "index": "embeddings"}


def run(writer: str | None, say: Callable[[str], None]) -> dict[str, Any]:
    if writer is None:
        writer = "smollm2-360m" if find_spec("llguidance") and find_spec("torch") else EXTRACTIVE
        if writer == EXTRACTIVE:
            say("The 'transformers' extra is not installed, so the writer is extractive, which uses no model.")
    with throwaway() as service:
        return _Tour(service, say).take(writer)


@contextmanager
def throwaway(own_settings: str = "", clock: Clock | None = None) -> Iterator[Service]:
    """Of the user's settings it takes only the models."""
    with tempfile.TemporaryDirectory(prefix="sourcekeep-demo-") as folder:
        place = Place(Path(folder, "home"), Path(folder, "keys"), clock or Clock())
        Path(initialise(place).settings).write_text(own_settings)
        with closing(Service(place)) as service:
            models = settings.load(settings.home_folder()).models
            service.settings = service.settings.model_copy(update={"models": models})
            yield service


def register(service: Service) -> Appended:
    ingest = Ingest(service.ledger, call_as_owner(service).caller)
    with (resources.files("sourcekeep.api") / "data" / "demo.jsonl").open("rb") as stream:
        ingest.add(read_file(stream, "demo.jsonl", None))
    return ingest.report


def repair(service: Service, name: str, request: RepairRequest | None = None) -> RepairReport:
    report = rebuilding.repair(call_as_owner(service), name, request or RepairRequest())
    if report.reasons:
        raise Stopped(report.reasons[0].code, report.reasons[0].message, report.reasons[0].next_step)
    return report


class _Tour:
    def __init__(self, service: Service, say: Callable[[str], None]):
        self._service, self._runtime, self._say = service, service.runtime, say
        self._call = call_as_owner(service)

    def take(self, writer: str) -> dict[str, Any]:
        self._runtime.model(writer, "writer")
        self._say("1. Register three invented support tickets")
        self._say(rendering.ingest(register(self._service)))
        self._say(f"\n2. Build three stores, with the writer {writer}")
        for name, kind in STORES.items():
            stores.add_store(self._call, name, kind, {} if kind == "embeddings" else {"writer": writer})
            self._repair(name)
        self._show()
        self._destroy_and_rebuild()
        self._say("\n4. Drill: rebuild from source, under the store's limits, and throw the result away")
        for name in ("notes", "index"):  # the graph's build from scratch is proof too
            self._say(rendering.drill(rebuilding.drill(self._call, name)))
        before = self._verdicts()
        self._say("\n5. Erase bruno")
        erased = erasures.erase(self._call, "bruno")
        self._say(rendering.erasure(erased))
        after = self._verdicts()
        self._say("\n6. Accept the loss, and see what is left")
        for name in STORES:
            self._repair(name, RepairRequest(accept_loss=True))
        self._show()
        last = self._verdicts()
        self._say("\nThe demo's ledger and keys are now deleted. To start your own: sourcekeep init")
        return {
            "writer": writer,
            "before_erasure": before,
            "erased": erased.events,
            "after_erasure": after,
            "after_accepting": last,
        }

    def _destroy_and_rebuild(self) -> None:
        self._say("\n3. Destroy the index, and rebuild it from source")
        store_id = stores.show_store(self._call, "index").id
        with self._runtime.ledger.unchecked(write=True) as tx:
            queries.remove(tx.db, Memory, Memory.store == store_id)
        self._say(rendering.verdict(verdicts.recoverable(self._call, "index")))
        self._repair("index")

    def _repair(self, name: str, request: RepairRequest | None = None) -> None:
        self._say(rendering.repair(repair(self._service, name, request)))

    def _show(self) -> None:
        for name in ("notes", "graph"):
            self._say("\n" + rendering.items(recall.list_items(self._call, name, None)))
        query = search.Query("Who got their money back?")
        self._say(f"\nindex, asked: {query.text}")
        self._say(rendering.hits(recall.search(self._call, "index", [query], search.SearchOptions(k=1))[0]) + "\n")

    def _verdicts(self) -> dict[str, str]:
        found = [verdicts.recoverable(self._call, name) for name in STORES]
        for verdict in found:
            self._say(rendering.verdict(verdict))
        return {verdict.store: verdict.status for verdict in found}
