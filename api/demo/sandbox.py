"""What the demos share: a throwaway ledger, the support tickets, and three stores that are built from them."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import resources
from pathlib import Path

from sourcekeep.api.operations import ingesting, rebuilding, stores
from sourcekeep.api.operations.calls import Call, call_as_owner
from sourcekeep.api.settings import settings
from sourcekeep.api.settings.wiring import Place, Service, initialise
from sourcekeep.errors import Stopped
from sourcekeep.ledger.base.times import Clock
from sourcekeep.ledger.importers.options import Options
from sourcekeep.repair.operations.repair_requests import RepairRequest
from sourcekeep.repair.operations.reports import RepairReport
from sourcekeep.repair.stores.options import Kind
from sourcekeep.results import Appended

STORES: dict[str, Kind] = {"notes": "notes", "graph": "kg", "index": "embeddings"}


class Sandbox:
    """A throwaway ledger, as its owner uses it. `call` is what to pass to an operation."""

    def __init__(self, call: Call, writer: str):
        call.runtime.model(writer, "writer")  # This refuses an unknown writer before any work is done.
        self.call = call
        self.writer = writer

    def register_tickets(self) -> Appended:
        """Record the three support tickets."""
        tickets = resources.files("sourcekeep.api") / "data" / "demo.jsonl"
        with resources.as_file(tickets) as path:
            return ingesting.ingest(self.call, [path], Options())

    def build(self, store: str, **options: object) -> RepairReport:
        """Declare one of STORES, and build its first generation."""
        kind = STORES[store]
        if kind != "embeddings":
            options["writer"] = self.writer
        stores.add_store(self.call, store, kind, options)
        return self.repair(store)

    def repair(self, store: str, *, accept_loss: bool = False) -> RepairReport:
        """Repair a store, and raise Stopped if that fails, since no later step would make sense."""
        report = rebuilding.repair(self.call, store, RepairRequest(accept_loss=accept_loss))
        if report.reasons:
            reason = report.reasons[0]
            raise Stopped(reason.code, reason.message, reason.next_step)
        return report


@contextmanager
def open_sandbox(writer: str, settings_text: str = "", clock: Clock | None = None) -> Iterator[Sandbox]:
    """Yield a new ledger in a temporary folder, and delete it afterwards. It takes the user's models and engine."""
    users_settings = settings.load(settings.home_folder())
    with tempfile.TemporaryDirectory(prefix="sourcekeep-demo-") as folder:
        place = Place(
            home=Path(folder, "home"), keys=Path(folder, "keys"), clock=clock or Clock(), policy=users_settings.policy
        )
        created = initialise(place)
        Path(created.settings).write_text(settings_text)
        with closing(Service(place)) as service:
            service.settings = service.settings.model_copy(update={"models": users_settings.models})
            yield Sandbox(call_as_owner(service), writer)
