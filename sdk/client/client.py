"""The HTTP clients. Their methods are in operations.py."""

import asyncio
import time
from typing import Any, Self

import httpx2 as httpx

from sourcekeep.client.connection import Connection, Request, reply_of
from sourcekeep.client.operations import Operations, R, Steps


class Client(Operations):
    """Safe to share between threads. `url` and `token` default to SOURCEKEEP_URL and SOURCEKEEP_TOKEN."""

    def __init__(
        self, url: str | None = None, token: str | None = None, *, purpose: str | None = None, timeout: float = 60
    ):
        self._connection = Connection.of(url, token, purpose)
        self._http = httpx.Client(**self._connection.options(timeout))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def _send(self, request: Request) -> dict[str, Any]:
        with self._connection.sending():
            return reply_of(self._http.request(**self._connection.arguments(request)))

    def _run(self, steps: Steps[R]) -> R:
        reply = None
        while True:
            try:
                step = steps.send(reply)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            if isinstance(step, Request):
                reply = self._send(step)
            else:
                time.sleep(step)


class AsyncClient(Operations):
    """The methods of Client, as coroutines."""

    def __init__(
        self, url: str | None = None, token: str | None = None, *, purpose: str | None = None, timeout: float = 60
    ):
        self._connection = Connection.of(url, token, purpose)
        self._http = httpx.AsyncClient(**self._connection.options(timeout))

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        await self.aclose()

    async def _send(self, request: Request) -> dict[str, Any]:
        with self._connection.sending():
            return reply_of(await self._http.request(**self._connection.arguments(request)))

    async def _arun(self, steps: Steps[R]) -> R:
        reply = None
        while True:
            try:
                step = steps.send(reply)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            reply = await (self._send(step) if isinstance(step, Request) else asyncio.sleep(step))
