"""A connection to PostgreSQL that can give up on an answer. The server's own timeouts stop when the server does."""

import time
from collections.abc import Callable, Generator
from typing import Any

import psycopg

GivesUp = Callable[[float], bool]  # is told for how many seconds the server has sent nothing


class NoAnswer(psycopg.OperationalError):
    def __init__(self) -> None:
        super().__init__("it does not answer")


def connect(url: str, gives_up: GivesUp, **options: Any) -> psycopg.Connection[Any]:
    """Open a connection that closes itself, and raises NoAnswer, as soon as `gives_up` says so."""
    keepalives: dict[str, Any] = {"keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 4}
    try:
        db = _Connection.connect(url, connect_timeout=5, **keepalives, **options)
    except psycopg.errors.ConnectionTimeout:
        raise NoAnswer from None
    db.gives_up = gives_up
    return db


class _Connection(psycopg.Connection[Any]):
    gives_up: GivesUp

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        """The driver runs every exchange through this method, and resumes `gen` several times a second."""
        try:
            return super().wait(self._watched(gen), *arguments, **options)
        except NoAnswer:
            self.pgconn.finish()
            raise

    def _watched(self, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        heard = time.monotonic()
        try:
            wanted = next(exchange)
            while True:
                ready = yield wanted
                if ready:
                    heard = time.monotonic()
                elif self.gives_up(time.monotonic() - heard):
                    raise NoAnswer
                wanted = exchange.send(ready)
        except StopIteration as finished:
            return finished.value
