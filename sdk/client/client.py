"""The blocking and the awaiting client. Their methods are in methods.py."""

import asyncio
import time
from os import PathLike
from typing import Self

from sourcekeep.client.connection import AsyncChannel, Channel, Connection, Request
from sourcekeep.client.methods import Methods
from sourcekeep.client.steps import Result, Steps


class Client(Methods):
    """Calls a Sourcekeep server. It is safe to share between threads.

    `url`, `token` and `ca_file` default to SOURCEKEEP_URL, SOURCEKEEP_TOKEN and SOURCEKEEP_CA_FILE. `tenant` is for a
    caller who may act in several.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        purpose: str | None = None,
        timeout: float = 60,
        tenant: str | None = None,
        ca_file: str | PathLike[str] | None = None,
    ):
        self._channel = Channel(Connection.resolve(url, token, purpose, tenant, ca_file), timeout)

    def close(self) -> None:
        """Close the connections to the server."""
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def _run(self, steps: Steps[Result]) -> Result:
        reply = None
        while True:
            try:
                step = steps.send(reply)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            if isinstance(step, Request):
                reply = self._channel.send(step)
            else:
                time.sleep(step)


class AsyncClient(Methods):
    """Has the methods of Client, as coroutines."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        purpose: str | None = None,
        timeout: float = 60,
        tenant: str | None = None,
        ca_file: str | PathLike[str] | None = None,
    ):
        self._channel = AsyncChannel(Connection.resolve(url, token, purpose, tenant, ca_file), timeout)

    async def aclose(self) -> None:
        """Close the connections to the server."""
        await self._channel.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        await self.aclose()

    async def _arun(self, steps: Steps[Result]) -> Result:
        reply = None
        while True:
            try:
                step = steps.send(reply)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            if isinstance(step, Request):
                reply = await self._channel.send(step)
            else:
                await asyncio.sleep(step)
