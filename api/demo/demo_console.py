"""The console on invented data: stores of each verdict, days of drills, a hold, a request and an erasure."""

from collections.abc import Callable
from importlib import resources

import orjson

from sourcekeep.api.demo.sandbox import STORES, Sandbox, open_sandbox
from sourcekeep.api.operations import (
    appending,
    erasure_requests,
    erasures,
    holds,
    permissions,
    rebuilding,
    stores,
    tokens,
)
from sourcekeep.api.operations.calls import Call
from sourcekeep.api.server.server import serve
from sourcekeep.ledger.base.times import Clock
from sourcekeep.repair.models.specs import EXTRACTIVE

_SETTINGS = """
[retention.support]
source = "180d"
memory = "365d"
clock = "event"

[log]
level = "warning"
"""
_DAY = 86400


class _LateClock(Clock):
    """A clock that is some days behind, which gives the demo a past."""

    def __init__(self, days_behind: int):
        self.days_behind = days_behind

    def now(self) -> float:
        return super().now() - _DAY * self.days_behind

    def uptime(self) -> tuple[str, float]:
        return "demo", self.now()


def run(writer: str, port: int, announce: Callable[[str, str], None]) -> None:
    """Serve the console on loopback until it is stopped. `announce` is given its URL and a token with every role."""
    days = 4 if writer == EXTRACTIVE else 1  # Each day has drills, which a model makes slow.
    clock = _LateClock(days)
    with open_sandbox(writer, _SETTINGS, clock) as sandbox:
        _build_stores(sandbox)
        _drill_daily_until_today(sandbox, clock)
        _hold_and_erase(sandbox)

        call = sandbox.call
        roles = permissions.token_roles(call)
        token = tokens.create_token(call, roles, expires="1d").token
        serve(call.service, "127.0.0.1", port, lambda url: announce(url, token))


def _build_stores(sandbox: Sandbox) -> None:
    _register_earlier_tickets(sandbox.call)
    sandbox.register_tickets()
    for store in STORES:
        sandbox.build(store, drill_every="1d", max_tokens=100_000, max_seconds=600)


def _register_earlier_tickets(call: Call) -> None:
    """Record tickets from the past months, whose deadlines give the chart of evidence its steps."""
    now = call.ledger.config.clock.now()
    tickets = resources.files("sourcekeep.api") / "data" / "demo_earlier.jsonl"
    events = [orjson.loads(line) for line in tickets.read_bytes().splitlines()]
    for event in events:
        event["time"] = now - _DAY * event["days_ago"]
    appending.append(call, events, retention="support")


def _drill_daily_until_today(sandbox: Sandbox, clock: _LateClock) -> None:
    while clock.days_behind:
        clock.days_behind -= 1
        for store in STORES:
            rebuilding.drill(sandbox.call, store)


def _hold_and_erase(sandbox: Sandbox) -> None:
    """Leave a hold, an open request and a receipt, and a store of each verdict."""
    call = sandbox.call
    holds.add_hold(call, "chen", history=None, reason="A disputed charge")
    erasure_requests.file_request(call, "dara")
    erasures.erase(call, "bruno")
    for store in ("notes", "index"):  # The graph is left unavailable.
        sandbox.repair(store, accept_loss=True)
    stores.add_store(call, "support-notes", "notes", {"writer": sandbox.writer, "retention": "support"})  # unproven
