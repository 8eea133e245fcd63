"""Searches from 8 clients beside appends, against the same on a server that puts no read in the audit trail.

Each search is of one subject's notes. Meanwhile 4 more clients append, each pausing for 50 ms after every reply.
The product cannot be told to skip an audit entry, so the baseline is a server that baselines/unaudited.py has patched.
"""

import asyncio
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import http_load
import workload
from http_load import Request, Server
from measuring import SOURCEKEEP, Bench, Figure, run

SEARCHERS = 8
APPENDERS = 4
_PAUSE_SECONDS = 0.05
_SUBJECTS = 40
_EVENTS_A_SUBJECT = 20
_UNAUDITED = (sys.executable, Path(__file__).parents[1] / "baselines" / "unaudited.py")


def measure(bench: Bench) -> Iterator[Figure]:
    each = bench.size(100, least=2)
    with _serving_notes(bench, [SOURCEKEEP]) as audited, _serving_notes(bench, _UNAUDITED) as unaudited:
        for server in (audited, unaudited):
            _rate(server, each=2)  # loads what a first search needs
        pairs = bench.pairs(partial(_rate, audited, each), partial(_rate, unaudited, each))
    work = f"{SEARCHERS * each:,} searches of one subject, from {SEARCHERS} clients, while {APPENDERS} more append"
    yield Figure(work, "with no audit entry", "searches a second", pairs, at_least=0.7)


@contextmanager
def _serving_notes(bench: Bench, program: Sequence[object]) -> Iterator[Server]:
    layout = {"a_history": _EVENTS_A_SUBJECT, "histories_a_subject": 1}
    file = workload.write_events(bench.folder / "events.jsonl", _SUBJECTS * _EVENTS_A_SUBJECT, **layout)
    with bench.ledger(http_load.NO_RATE_LIMIT) as place:
        run(SOURCEKEEP, "ingest", file, env=place)
        run(
            SOURCEKEEP,
            "store",
            "add",
            "notes",
            "--kind",
            "notes",
            "--embedder",
            "none",
            "--writer",
            "extractive",
            env=place,
        )
        run(SOURCEKEEP, "repair", "notes", env=place)
        with http_load.serving(place, program) as server:
            yield server


def _rate(server: Server, each: int) -> float:
    return asyncio.run(_search_beside_appends(server, each))


async def _search_beside_appends(server: Server, each: int) -> float:
    searches = [[_search(client * each + turn) for turn in range(each)] for client in range(SEARCHERS)]
    async with asyncio.TaskGroup() as tasks:
        searching = tasks.create_task(http_load.rate(server, http_load.bare_socket, searches))
        for client in range(APPENDERS):
            tasks.create_task(_append_until_done(server, client, searching))
    return searching.result()


async def _append_until_done(server: Server, client: int, searching: asyncio.Task[float]) -> None:
    async with http_load.bare_socket(server) as send:
        while not searching.done():
            await send(http_load.append(client, "Please send the invoice to the new address."))
            await asyncio.sleep(_PAUSE_SECONDS)


def _search(number: int) -> Request:
    body = {"query": "refund reference", "subject": f"person-{number % _SUBJECTS}"}
    return Request("POST", "/v1/stores/notes/search", json.dumps(body).encode(), b'"score"')
