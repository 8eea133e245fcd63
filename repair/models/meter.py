"""The meter: the proxy on loopback through which a pipeline reaches its models, within the budget.

Frameworks swallow a refusal or a cut-off reply, and go on as if there were nothing to remember. So the meter judges
each call itself, and notes every failure on the ticket of the subject whose replay made it. A request that
a content filter refuses is the exception, since the agent met the same filter. It is counted, and the pipeline decides.
"""

import secrets
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import orjson

from sourcekeep.errors import SourcekeepError, Stopped
from sourcekeep.repair.models import calls, relays
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.relays import Filtered, Unservable
from sourcekeep.repair.models.server_errors import Json
from sourcekeep.repair.models.specs import ModelSpec, Use

_REFUSED = 402  # Clients retry 429 and 5xx, which would only delay the end.
_LARGEST_REQUEST_BYTES = 64 << 20
_IDLE_SECONDS = 600
_POLL_SECONDS = 0.02
_USE_BY_PATH: dict[str, Use] = {
    "/v1/chat/completions": "writer",
    "/v1/responses": "writer",
    "/v1/embeddings": "embedder",
}


def _new_key() -> str:
    return f"sk-{secrets.token_urlsafe(24)}"


@dataclass(eq=False)
class Ticket:
    """One subject's leave to call the models, and the record of its calls."""

    is_withdrawn: Callable[[], bool]  # whether the subject's text may no longer go to a model
    key: str = field(default_factory=_new_key)
    tokens: int = 0
    replies: int = 0  # of writers
    filtered: list[Filtered] = field(default_factory=list)
    calls_in_flight: int = 0
    last_answered: float = 0.0  # by time.monotonic()
    failure: SourcekeepError | None = None  # the first


class Meter:
    """Serves the declared models from the moment that it is made, until it is closed."""

    def __init__(self, models: Sequence[ModelSpec], budget: Budget):
        # A client that a pipeline makes as it is imported has this key. Its calls count for every subject in hand.
        self.run_key = _new_key()

        self._models = models
        self._budget = budget
        self._relays = {spec.name: relays.relay_to(spec, budget) for spec in models}
        self._turns = {spec.name: threading.Semaphore(spec.concurrency) for spec in models}
        self._tickets: dict[str, Ticket] = {}  # by key
        self._lock = threading.Lock()

        self._server = _Server(self)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()

    def close(self) -> None:
        """Take no more connections. The budget refuses any call on one that is still open, once the job has ended."""
        self._server.shutdown()
        self._server.server_close()

    @contextmanager
    def ticket(self, is_withdrawn: Callable[[], bool]) -> Iterator[Ticket]:
        """Yield a ticket, whose key works until the block ends."""
        ticket = Ticket(is_withdrawn)
        with self._lock:
            self._tickets[ticket.key] = ticket
        try:
            yield ticket
        finally:
            with self._lock:
                del self._tickets[ticket.key]

    def tickets_for(self, key: str) -> list[Ticket] | None:
        """Return the tickets that answer for a call with this key, or None if it is no key of ours."""
        with self._lock:
            if key in self._tickets:
                return [self._tickets[key]]
            if secrets.compare_digest(key.encode(), self.run_key.encode()):
                return list(self._tickets.values())
        return None

    def fail_all(self, failure: SourcekeepError) -> None:
        """Fail every subject in hand, for a refused call that may have been any one's."""
        with self._lock:
            _fail(list(self._tickets.values()), failure)

    def serve(self, tickets: list[Ticket], path: str, raw_body: bytes, has_hung_up: Callable[[], bool]) -> bytes:
        """Return the body of the reply to a request. Any error that is raised has been noted on the tickets."""
        with self._counting(tickets):
            try:
                reply = self._relay(tickets, path, orjson.loads(raw_body))
            except (ValueError, TypeError, KeyError, AttributeError):
                raise Unservable("something that is not in OpenAI's format, or was answered in another") from None

            if has_hung_up():
                raise Stopped("pipeline_failed", "The pipeline gave up waiting for a model.", "raise its own timeout")
            return reply

    @contextmanager
    def _counting(self, tickets: list[Ticket]) -> Iterator[None]:
        tokens_before = self._budget.thread_tokens()
        with self._lock:
            for ticket in tickets:
                ticket.calls_in_flight += 1

        try:
            yield
        except Filtered as refusal:
            for ticket in tickets:
                ticket.filtered.append(refusal)
            raise
        except SourcekeepError as failure:
            _fail(tickets, failure)
            raise
        except Exception as error:
            unexpected = Stopped("model_failed", f"A call to a model failed ({type(error).__name__}).")
            _fail(tickets, unexpected)
            raise unexpected from error
        finally:
            tokens = self._budget.thread_tokens() - tokens_before
            with self._lock:
                for ticket in tickets:
                    ticket.tokens += tokens // len(tickets)
                    ticket.last_answered = time.monotonic()
                    ticket.calls_in_flight -= 1

    def _relay(self, tickets: list[Ticket], path: str, body: Json) -> bytes:
        use = _USE_BY_PATH.get(path)
        if use is None:
            raise Unservable("something other than chat completions, responses or embeddings")

        spec = self._choose_model(body["model"], use)
        relay = self._relays[spec.name]
        streamed = body.pop("stream", False)
        body.pop("stream_options", None)

        with self._turns[spec.name], calls.unless(lambda: _is_withdrawn(tickets)):
            _require_no_failure(tickets)
            if use == "embedder":
                return orjson.dumps(relay.embeddings(body))
            if path == "/v1/responses":
                reply = _encode_response(relay.responses(body), streamed=streamed)
            else:
                reply = _encode_completion(relay.chat(body), streamed=streamed)

        with self._lock:
            for ticket in tickets:
                ticket.replies += 1
        return reply

    def _choose_model(self, asked_for: str, use: Use) -> ModelSpec:
        for spec in self._models:
            if asked_for in (spec.model, spec.name) and spec.can_be(use):
                if self._budget.limits.max_usd is not None:
                    spec.require_price(use)
                return spec

        declared = ", ".join(spec.model for spec in self._models if spec.can_be(use)) or "none"
        raise Unservable(f"a model that is not among its {use}s, which are: {declared}", "add it to its `models`")


def _fail(tickets: list[Ticket], failure: SourcekeepError) -> None:
    for ticket in tickets:
        ticket.failure = ticket.failure or failure


def _is_withdrawn(tickets: list[Ticket]) -> bool:
    return any(ticket.is_withdrawn() for ticket in tickets)


def _require_no_failure(tickets: list[Ticket]) -> None:
    """Raise if a subject has failed already, so that nothing more is spent on it."""
    for ticket in tickets:
        if ticket.failure:
            raise ticket.failure


def _encode_completion(completion: Json, *, streamed: bool) -> bytes:
    """Return a completion as JSON or as a stream. It is judged whole, so even a stream has it in one piece."""
    if not streamed:
        return orjson.dumps(completion)

    choices = []
    for index, choice in enumerate(completion["choices"]):
        delta = choice["message"]
        for position, tool_call in enumerate(delta.get("tool_calls") or ()):
            tool_call["index"] = position
        choices.append({"index": index, "delta": delta, "finish_reason": choice.get("finish_reason")})

    chunk = {**completion, "object": "chat.completion.chunk", "choices": choices}
    return b"data: " + orjson.dumps(chunk) + b"\n\ndata: [DONE]\n\n"


def _encode_response(response: Json, *, streamed: bool) -> bytes:
    if streamed:  # A client that gathers a stream's pieces would find nothing in one that has only its end.
        raise Unservable("a streamed response", "turn streaming off, or use chat completions")
    return orjson.dumps(response)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    block_on_close = False

    def __init__(self, meter: Meter):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.meter = meter

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Print nothing, since a traceback could quote a prompt."""


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    timeout = _IDLE_SECONDS
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        meter = self.server.meter
        key = self.headers.get("authorization", "").removeprefix("Bearer ")
        tickets = meter.tickets_for(key)
        length = self.headers.get("content-length", "")

        if tickets is None:
            refusal = Unservable("a model with a key other than OPENAI_API_KEY", "take the key from that variable")
        elif not length.isdecimal() or int(length) > _LARGEST_REQUEST_BYTES:
            refusal = Unservable("a call whose length is not given, or is over 64 MiB")
        else:
            self._serve(tickets, self.rfile.read(int(length)))
            return

        if tickets is None:
            meter.fail_all(refusal)
        else:
            _fail(tickets, refusal)
        self.close_connection = True
        self._refuse(401 if tickets is None else _REFUSED, refusal)

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing."""

    def _serve(self, tickets: list[Ticket], body: bytes) -> None:
        path, _, _ = self.path.partition("?")
        try:
            reply = self.server.meter.serve(tickets, path, body, self._has_hung_up)
        except Filtered as refusal:
            self._reply(400, orjson.dumps({"error": {"message": refusal.message, "code": "content_filter"}}))
        except SourcekeepError as failure:
            self._refuse(_REFUSED, failure)
        else:
            self._reply(200, reply)

    def _has_hung_up(self) -> bool:
        poller = select.poll()
        poller.register(self.connection, select.POLLIN)
        if not poller.poll(0):
            return False
        with suppress(OSError):
            return not self.connection.recv(1, socket.MSG_PEEK)
        return True

    def _refuse(self, status: int, failure: SourcekeepError) -> None:
        self._reply(status, orjson.dumps({"error": {"message": failure.message, "code": failure.code}}))

    def _reply(self, status: int, body: bytes) -> None:
        content_type = "text/event-stream" if body.startswith(b"data:") else "application/json"
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
