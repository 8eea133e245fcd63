"""The console on invented data, in a throwaway home: stores of each verdict, drills, a hold and an erasure."""

from collections.abc import Callable
from importlib import resources

import orjson

from sourcekeep.api.demo import tour
from sourcekeep.api.demo.tour import CALLER
from sourcekeep.api.operations import governance
from sourcekeep.api.server.server import serve
from sourcekeep.api.settings.wiring import Service
from sourcekeep.ledger.access import tokens
from sourcekeep.ledger.base.times import Clock
from sourcekeep.ledger.deletion import erasure_requests, holds
from sourcekeep.ledger.histories.selection import Selector
from sourcekeep.ledger.importers import native
from sourcekeep.ledger.ingest.ingest import Ingest
from sourcekeep.policy.decisions import TOKEN_ROLES
from sourcekeep.repair.models.specs import EXTRACTIVE
from sourcekeep.repair.operations import drills, registry
from sourcekeep.repair.operations.repairs import RepairRequest

_SETTINGS = """
[retention.support]
source = "180d"
memory = "365d"
clock = "event"

[log]
level = "warning"
"""
_DAY = 86400
_DECLARED = {"drill_every": "1d", "max_tokens": 100_000, "max_seconds": 600}


class _Earlier(Clock):
    """Gives the demo a past."""

    def __init__(self, days: int):
        self.days = days

    def now(self) -> float:
        return super().now() - _DAY * self.days

    def uptime(self) -> tuple[str, float]:
        return "demo", self.now()


def run(writer: str, port: int, announce: Callable[[str, str], None]) -> None:
    """`announce` is given the URL and a token with every role."""
    clock = _Earlier(days=4 if writer == EXTRACTIVE else 1)  # each day has a drill, which a model makes slow
    with tour.throwaway(_SETTINGS, clock) as service:
        _fill(service, writer, clock)
        token = tokens.create(service.ledger, CALLER, TOKEN_ROLES, None, "1d").token
        serve(service, "127.0.0.1", port, lambda url: announce(url, token))


def _fill(service: Service, writer: str, clock: _Earlier) -> None:
    runtime, ledger = service.runtime, service.ledger
    runtime.model(writer, "writer")
    _register_earlier_tickets(service)
    tour.register(service)
    for name, kind in tour.STORES.items():
        registry.add(runtime, CALLER, name, kind, _DECLARED | ({} if kind == "embeddings" else {"writer": writer}))
        tour.repair(service, name)
    while clock.days:
        clock.days -= 1
        for name in tour.STORES:
            drills.drill(runtime, CALLER, name)
    holds.add(ledger, CALLER, "chen", None, "A disputed charge")
    erasure_requests.file(ledger, CALLER, "dara", None)
    governance.erase(service, CALLER, Selector("bruno"))
    for name in ("notes", "index"):  # the graph is left unavailable
        tour.repair(service, name, RepairRequest(accept_loss=True))
    registry.add(runtime, CALLER, "support-notes", "notes", {"writer": writer, "retention": "support"})


def _register_earlier_tickets(service: Service) -> None:
    now = service.ledger.config.clock.now()
    lines = (resources.files("sourcekeep.api") / "data" / "demo_earlier.jsonl").read_bytes().splitlines()
    dated = ({**event, "time": now - _DAY * event["days_ago"]} for event in map(orjson.loads, lines))
    Ingest(service.ledger, CALLER, "support").add(native.to_record("demo", event, None, None) for event in dated)
