"""A connection to PostgreSQL that can give up on an answer. The server's own timeouts stop when the server does."""

import time
from collections.abc import Callable, Generator
from typing import Any

import psycopg

ShouldGiveUp = Callable[[float], bool]  # is told for how many seconds the server has sent nothing


class NoAnswer(psycopg.OperationalError):
    """The server stayed silent, so the wait for it was given up."""

    def __init__(self) -> None:
        super().__init__("it does not answer")


def connect(url: str, should_give_up: ShouldGiveUp, **options: Any) -> psycopg.Connection[Any]:
    """Open a connection that closes itself, and raises NoAnswer, as soon as `should_give_up` says so."""
    try:
        db = _WatchedConnection.connect(
            url,
            connect_timeout=5,
            keepalives_idle=10,
            keepalives_interval=5,
            keepalives_count=4,
            **options,
        )
    except psycopg.errors.ConnectionTimeout:
        raise NoAnswer from None
    db.should_give_up = should_give_up
    return db


class _WatchedConnection(psycopg.Connection[Any]):
    should_give_up: ShouldGiveUp

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        """Run an exchange. The driver runs every one here, and resumes `gen` several times a second."""
        try:
            return super().wait(self._watch(gen), *arguments, **options)
        except NoAnswer:
            self.pgconn.finish()
            raise

    def _watch(self, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Pass an exchange through unchanged, while timing the server's silence."""
        last_heard = time.monotonic()
        try:
            awaited = next(exchange)
            while True:
                ready = yield awaited
                if ready:
                    last_heard = time.monotonic()
                elif self.should_give_up(time.monotonic() - last_heard):
                    raise NoAnswer
                awaited = exchange.send(ready)
        except StopIteration as finished:
            return finished.value
