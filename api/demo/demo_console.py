"""The console on invented data, in a throwaway home: stores of each verdict, drills, a hold and an erasure."""

from collections.abc import Callable
from importlib import resources

import orjson

from sourcekeep.api.demo import tour
from sourcekeep.api.operations import erasure_requests, erasures, holds, rebuilding, stores, tokens
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.api.server.server import serve
from sourcekeep.api.settings.wiring import Service
from sourcekeep.ledger.base.times import Clock
from sourcekeep.ledger.core import gate
from sourcekeep.ledger.importers import native
from sourcekeep.ledger.ingest.ingest import Ingest
from sourcekeep.repair.models.specs import EXTRACTIVE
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
        roles = gate.policy_in_force(service.ledger).token_roles()
        token = tokens.create_token(call_as_owner(service), roles, expires="1d").token
        serve(service, "127.0.0.1", port, lambda url: announce(url, token))


def _fill(service: Service, writer: str, clock: _Earlier) -> None:
    call = call_as_owner(service)
    call.runtime.model(writer, "writer")
    _register_earlier_tickets(service)
    tour.register(service)
    for name, kind in tour.STORES.items():
        stores.add_store(call, name, kind, _DECLARED | ({} if kind == "embeddings" else {"writer": writer}))
        tour.repair(service, name)
    while clock.days:
        clock.days -= 1
        for name in tour.STORES:
            rebuilding.drill(call, name)
    holds.add_hold(call, "chen", None, "A disputed charge")
    erasure_requests.file_request(call, "dara", None)
    erasures.erase(call, "bruno")
    for name in ("notes", "index"):  # the graph is left unavailable
        tour.repair(service, name, RepairRequest(accept_loss=True))
    stores.add_store(call, "support-notes", "notes", {"writer": writer, "retention": "support"})


def _register_earlier_tickets(service: Service) -> None:
    now = service.ledger.config.clock.now()
    lines = (resources.files("sourcekeep.api") / "data" / "demo_earlier.jsonl").read_bytes().splitlines()
    dated = ({**event, "time": now - _DAY * event["days_ago"]} for event in map(orjson.loads, lines))
    Ingest(service.ledger, call_as_owner(service).caller, "support").add(
        native.to_record("demo", event, None, None) for event in dated
    )
