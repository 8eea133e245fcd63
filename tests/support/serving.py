"""The real HTTP application on loopback, in this process and on the real clock, with faults on demand."""

import socket
import threading
from collections import Counter
from contextlib import ExitStack, closing

import pytest
import uvicorn
from fastapi import Response

from sourcekeep import Capture, Client
from sourcekeep.api.http import problems
from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.server.server import create_app
from sourcekeep.api.settings.wiring import Service
from sourcekeep.ledger.base.times import Clock
from support.keep import KEYWORD_SEARCH, Keep
from support.outside import wait_for


class Served:
    def __init__(self, keep, stack):
        self.keep, self.spool, self._stack = keep, keep.folder / "spool", stack
        self.fault = None  # a status, or "lost": the request is carried out, and its reply is not given
        self.faults = 0
        self.answered = Counter()  # requests, by path
        service = stack.enter_context(closing(Service(keep.place)))
        jobs = Jobs(service)
        stack.callback(jobs.stop)
        self._app = create_app(service, jobs)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = uvicorn.Config(
            self._answer,
            interface="asgi3",
            loop="asyncio",
            http="h11",
            lifespan="off",
            log_config=None,
            access_log=False,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        stack.callback(thread.join, 30)
        stack.callback(setattr, server, "should_exit", True)
        wait_for(lambda: server.started)
        self.agent = self.token("agent")

    def token(self, *roles, options=()):
        return self.keep("token", "create", *(f"--role={role}" for role in roles), *options)["token"]

    def client(self, *roles):
        return self._stack.enter_context(Client(self.url, self.token(*roles)))

    def capture(self, token=None, **options):
        return self._stack.enter_context(Capture(self.url, token or self.agent, **{"spool": self.spool, **options}))

    def environment(self, token=None):
        return {
            "SOURCEKEEP_URL": self.url,
            "SOURCEKEEP_TOKEN": token or self.agent,
            "SOURCEKEEP_SPOOL": str(self.spool),
        }

    def said(self, *options):
        return [(each["role"], each["text"]) for each in self.keep("events", *options)["events"]]

    async def _answer(self, scope, receive, send):
        async def nowhere(message):
            pass

        fault = self.fault
        if fault in (None, "lost"):
            self.answered[scope["path"]] += 1
            await self._app(scope, receive, nowhere if fault else send)
        if fault:
            self.faults += 1
            reply = Response("<html>", 502) if fault == "lost" else problems.problem(fault, "scripted", "No.")
            await (Response("{}") if fault == 200 else reply)(scope, receive, send)


@pytest.fixture
def served(tmp_path, monkeypatch):
    monkeypatch.delenv("SOURCEKEEP_CAPTURE_KEY", raising=False)
    keep = Keep(tmp_path / "served")
    keep.clock = Clock()
    keep("init")
    keep.configure(KEYWORD_SEARCH)
    with ExitStack() as stack:
        yield Served(keep, stack)
