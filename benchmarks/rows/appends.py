"""Appends of one event each from 32 clients, against /healthz on the same server.

Both routes are among the first that the router tries. An empty route at the end of its list takes twice as long, and
would flatter the ratio.

The clients share the machine with the server, so what they cost counts on both sides. Hence two kinds: an ordinary
HTTP library, and bare sockets, which leave the server nearly alone and so give the hardest ratio.
"""

import asyncio
import json
import re
import ssl
import subprocess
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, closing, contextmanager
from itertools import count
from tempfile import TemporaryFile
from urllib.parse import urlsplit

import httpx2 as httpx
import workload
from measuring import SOURCEKEEP, Bench, Figure, environment, run

CLIENTS = 32
_NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # or each client would load every certificate
Send = Callable[[str, str, bytes], Awaitable[bytes]]  # the method, path and body; gives the body of a 200
Connect = Callable[[str, str], AbstractAsyncContextManager[Send]]


def measure(bench: Bench) -> Iterator[Figure]:
    each = bench.size(100, least=2)
    with bench.ledger("[limits]\nrequests_per_second = 1e9") as place, _serving(place) as url:
        token = json.loads(run(SOURCEKEEP, "token", "create", "--role", "agent", "--json", env=place).output)["token"]
        for name, connect in (("httpx", _httpx), ("bare sockets", _socket)):
            load = _Load(url, token, connect, each)
            load.appends()  # opens each history's segment
            pairs = bench.pairs(load.appends, load.empty)
            work = f"{CLIENTS * each:,} appends of one event, from {CLIENTS} clients on {name}, each to its own history"
            yield Figure(work, "an empty route", "requests a second", pairs, at_least=0.5)


class _Load:
    _ids = count()

    def __init__(self, url: str, token: str, connect: Connect, each: int):
        self._url, self._token, self._connect, self._each = url, token, connect, each

    def empty(self) -> float:
        return asyncio.run(self._rate("GET", "/healthz", [[b""] * self._each] * CLIENTS, b'"ok"'))

    def appends(self) -> float:
        texts = [event["text"] for event in workload.events(self._each)]
        bodies = [[self._body(client, text) for text in texts] for client in range(CLIENTS)]
        return asyncio.run(self._rate("POST", "/v1/events", bodies, b'"events":1,'))

    def _body(self, client: int, text: str) -> bytes:
        event = {"subject": f"person-{client}", "history": "chat", "id": next(self._ids), "text": text}
        return json.dumps({"events": [event]}).encode()

    async def _rate(self, method: str, path: str, bodies: list[list[bytes]], expected: bytes) -> float:
        async def client(send: Send, own: list[bytes]) -> None:
            for body in own:
                reply = await send(method, path, body)
                assert expected in reply, reply

        async with AsyncExitStack() as stack, asyncio.timeout(600):
            senders = [await stack.enter_async_context(self._connect(self._url, self._token)) for _ in bodies]
            await asyncio.gather(*(send("GET", "/healthz", b"") for send in senders))
            start = time.perf_counter()
            await asyncio.gather(*map(client, senders, bodies))
            return sum(map(len, bodies)) / (time.perf_counter() - start)


@asynccontextmanager
async def _httpx(url: str, token: str) -> AsyncIterator[Send]:
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    async with httpx.AsyncClient(base_url=url, headers=headers, trust_env=False, verify=_NO_TLS, timeout=60) as http:

        async def send(method: str, path: str, body: bytes) -> bytes:
            return (await http.request(method, path, content=body)).content

        yield send


@asynccontextmanager
async def _socket(url: str, token: str) -> AsyncIterator[Send]:
    address = urlsplit(url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    headers = f"Host: {address.netloc}\r\nAuthorization: Bearer {token}\r\nContent-Type: application/json"

    async def send(method: str, path: str, body: bytes) -> bytes:
        writer.write(f"{method} {path} HTTP/1.1\r\n{headers}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
        [length] = re.findall(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
        return await reader.readexactly(int(length))

    with closing(writer):
        yield send


@contextmanager
def _serving(place: dict[str, str]) -> Iterator[str]:
    command = [SOURCEKEEP, "serve", "--host", "127.0.0.1", "--port", "0"]
    with (
        TemporaryFile() as log,  # a line for each request
        subprocess.Popen(command, env=environment(place), stdout=subprocess.PIPE, stderr=log, text=True) as server,
    ):
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()
