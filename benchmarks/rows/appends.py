"""Appends of one event each from 32 clients, against /healthz on the same server.

Both routes are among the first that the router tries. An empty route at the end of its list takes twice as long, and
would flatter the ratio.

The clients share the machine with the server, so what they cost counts on both sides. Hence two kinds: an ordinary
HTTP library, and bare sockets, which leave the server nearly alone and so give the hardest ratio.
"""

import asyncio
from collections.abc import Iterator

import http_load
from http_load import Connect, Server
from measuring import Bench, Figure

CLIENTS = 32


def measure(bench: Bench) -> Iterator[Figure]:
    with bench.ledger(http_load.NO_RATE_LIMIT) as place, http_load.serving(place) as server:
        yield _compare(bench, server, "httpx", http_load.httpx_client)
        yield _compare(bench, server, "bare sockets", http_load.bare_socket)


def _compare(bench: Bench, server: Server, client_name: str, connect: Connect) -> Figure:
    each = bench.size(100, least=2)

    def appends() -> float:
        return asyncio.run(http_load.rate(server, connect, http_load.appends(CLIENTS, each)))

    def empty() -> float:
        return asyncio.run(http_load.rate(server, connect, [[http_load.EMPTY] * each] * CLIENTS))

    appends()  # opens each history's segment
    work = f"{CLIENTS * each:,} appends of one event, from {CLIENTS} clients on {client_name}, each to its own history"
    return Figure(work, "an empty route", "requests a second", bench.pairs(appends, empty), at_least=0.5)
