"""Appends of one event each from 16 clients: to a server on PostgreSQL and Vault, against one on SQLite.

PostgreSQL and Vault run on this machine, so a round trip is short, but their work competes with the server's.
PostgreSQL waits for the disk at each commit, as SQLite does. Both servers use the embedded policy engine.
"""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import http_load
import pytest
from http_load import Server
from measuring import SOURCEKEEP, Bench, Figure, NotMeasured, run

from support.postgres import Postgres
from support.vault import Vault

CLIENTS = 16


def measure(bench: Bench) -> Iterator[Figure]:
    each = bench.size(100, least=2)

    def rate(server: Server) -> float:
        return asyncio.run(http_load.rate(server, http_load.httpx_client, http_load.appends(CLIENTS, each)))

    with (
        _scaled_out_ledger(bench) as scaled_out_place,
        bench.ledger(http_load.NO_RATE_LIMIT) as embedded_place,
        http_load.serving(scaled_out_place) as scaled_out,
        http_load.serving(embedded_place) as embedded,
    ):
        for server in (scaled_out, embedded):
            rate(server)  # opens each history's segment
        pairs = bench.pairs(partial(rate, scaled_out), partial(rate, embedded))
    work = f"{CLIENTS * each:,} appends of one event, from {CLIENTS} clients on httpx, to PostgreSQL and Vault"
    yield Figure(work, "SQLite and a key file", "requests a second", pairs, at_least=0.7)


@contextmanager
def _scaled_out_ledger(bench: Bench) -> Iterator[dict[str, str]]:
    """Start PostgreSQL and Vault, and yield the environment that names a new ledger in them."""
    with ExitStack() as stack:
        try:
            postgres = Postgres(durable=True)
            stack.callback(postgres.remove)
            vault = Vault()
            stack.callback(vault.remove)
        except pytest.skip.Exception as absent:
            raise NotMeasured(str(absent)) from None

        folder = stack.enter_context(bench.scratch())
        home = folder / "home"
        home.mkdir()
        tables = [f'[database]\nurl = "{postgres.url}"', f'[vault]\nurl = "{vault.url}"', http_load.NO_RATE_LIMIT]
        (home / "sourcekeep.toml").write_text("\n".join(tables))
        place = {"SOURCEKEEP_HOME": str(home), "SOURCEKEEP_KEYS": str(folder / "keys"), "VAULT_TOKEN": vault.token}
        run(SOURCEKEEP, "init", env=place)
        yield place
