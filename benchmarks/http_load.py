"""What the rows that load a server share: starting it, two kinds of client, and timing their requests."""

import asyncio
import json
import re
import ssl
import subprocess
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from itertools import count
from tempfile import TemporaryFile
from typing import NamedTuple
from urllib.parse import urlsplit

import httpx2 as httpx
import workload
from measuring import SOURCEKEEP, environment, run

NO_RATE_LIMIT = "[limits]\nrequests_per_second = 1e9"
_LONGEST_SECONDS = 600
_NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # or each client would load every certificate
_event_ids = count()


class Request(NamedTuple):
    method: str
    path: str
    body: bytes
    expected: bytes  # in the reply's body


@dataclass(frozen=True)
class Server:
    url: str
    token: str  # of an agent


Send = Callable[[Request], Awaitable[None]]
Connect = Callable[[Server], AbstractAsyncContextManager[Send]]
EMPTY = Request("GET", "/healthz", b"", b'"ok"')


@contextmanager
def serving(place: dict[str, str], program: Sequence[object] = (SOURCEKEEP,)) -> Iterator[Server]:
    """Serve a ledger on loopback. `program` stands for the command `sourcekeep`."""
    created = run(SOURCEKEEP, "token", "create", "--role", "agent", "--json", env=place)
    command = [*map(str, program), "serve", "--host", "127.0.0.1", "--port", "0"]
    with (
        TemporaryFile() as log,  # a line for each request
        subprocess.Popen(command, env=environment(place), stdout=subprocess.PIPE, stderr=log, text=True) as server,
    ):
        try:
            yield Server(url=server.stdout.readline().split()[-1], token=json.loads(created.output)["token"])
        finally:
            server.terminate()


def appends(clients: int, each: int) -> list[list[Request]]:
    """Return each client's requests, which add one new event at a time to a history of its own."""
    texts = [event["text"] for event in workload.events(each)]
    return [[append(client, text) for text in texts] for client in range(clients)]


def append(client: int, text: str) -> Request:
    """Return a request that adds one new event to the client's own history."""
    event = {"subject": f"writer-{client}", "history": "chat", "id": next(_event_ids), "text": text}
    return Request("POST", "/v1/events", json.dumps({"events": [event]}).encode(), b'"events":1,')


async def rate(server: Server, connect: Connect, requests: list[list[Request]]) -> float:
    """Have each client send its requests, one after another. Return how many were answered in a second."""

    async def client(send: Send, own: list[Request]) -> None:
        for request in own:
            await send(request)

    async with AsyncExitStack() as stack, asyncio.timeout(_LONGEST_SECONDS):
        senders = [await stack.enter_async_context(connect(server)) for _ in requests]
        await asyncio.gather(*(send(EMPTY) for send in senders))
        start = time.perf_counter()
        await asyncio.gather(*map(client, senders, requests))
        return sum(map(len, requests)) / (time.perf_counter() - start)


@asynccontextmanager
async def httpx_client(server: Server) -> AsyncIterator[Send]:
    headers = {"Authorization": f"Bearer {server.token}", "Content-Type": "application/json"}
    options = {"trust_env": False, "verify": _NO_TLS, "timeout": 60}
    async with httpx.AsyncClient(base_url=server.url, headers=headers, **options) as http:

        async def send(request: Request) -> None:
            reply = await http.request(request.method, request.path, content=request.body)
            assert request.expected in reply.content, reply.content

        yield send


@asynccontextmanager
async def bare_socket(server: Server) -> AsyncIterator[Send]:
    address = urlsplit(server.url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    headers = f"Host: {address.netloc}\r\nAuthorization: Bearer {server.token}\r\nContent-Type: application/json"

    async def send(request: Request) -> None:
        head = f"{request.method} {request.path} HTTP/1.1\r\n{headers}\r\nContent-Length: {len(request.body)}\r\n\r\n"
        writer.write(head.encode() + request.body)
        [length] = re.findall(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
        reply = await reader.readexactly(int(length))
        assert request.expected in reply, reply

    with closing(writer):
        yield send
