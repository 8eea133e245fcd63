"""The client's methods, each written once: it yields requests or pauses, and Client or AsyncClient carries them out."""

import logging
import re
import time
from collections.abc import Callable, Coroutine, Generator, Iterable, Mapping
from functools import cache, wraps
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from sourcekeep import results
from sourcekeep.client.connection import Request
from sourcekeep.errors import SourcekeepError, TimedOut, UsageError

log = logging.getLogger("sourcekeep")
P = ParamSpec("P")
R = TypeVar("R")
Steps = Generator[Request | float, Any, R]  # a number is a pause, in seconds
_PAGE = 1000


class _Blocking(Protocol):
    def _run(self, steps: Steps[R]) -> R: ...


class _Awaiting(Protocol):
    async def _arun(self, steps: Steps[R]) -> R: ...


class operation(Generic[P, R]):
    """A plain method on a Client, and a coroutine method on an AsyncClient."""

    def __init__(self, steps: Callable[Concatenate[Any, P], Steps[R]]):
        @wraps(steps)
        def blocking(client: _Blocking, /, *args: P.args, **kwargs: P.kwargs) -> R:
            return client._run(steps(client, *args, **kwargs))

        @wraps(steps)
        async def awaiting(client: _Awaiting, /, *args: P.args, **kwargs: P.kwargs) -> R:
            return await client._arun(steps(client, *args, **kwargs))

        self._blocking, self._awaiting = blocking, awaiting

    @overload
    def __get__(self, client: None, owner: type) -> Callable[..., Any]: ...
    @overload
    def __get__(self, client: _Awaiting, owner: type) -> Callable[P, Coroutine[Any, Any, R]]: ...
    @overload
    def __get__(self, client: _Blocking, owner: type) -> Callable[P, R]: ...
    def __get__(self, client: object, owner: type) -> Any:
        function = self._awaiting if hasattr(owner, "_arun") else self._blocking
        return function if client is None else MethodType(function, client)


class Operations:
    @operation
    def append(
        self, events: Iterable[Mapping[str, Any]], *, subject: str | None = None, retention: str | None = None
    ) -> Steps[results.Appended]:
        """Record events in the native format; returns once they are durable. With ids, it is safe to repeat."""
        if isinstance(events, str | Mapping):
            raise UsageError("append takes a list of events.", 'pass [{"subject": ..., "text": ...}]')
        return _ask(results.Appended, "POST", "events", events=list(events), subject=subject, retention=retention)

    @operation
    def events(
        self,
        *,
        subject: str | None = None,
        history: str | None = None,
        original: bool = False,
        limit: int | None = None,
    ) -> Steps[list[results.Event]]:
        """Raw events, in recorded order."""
        return _pages(results.Event, "events", limit, subject=subject, history=history, original=original)

    @operation
    def items(
        self, store: str, *, subject: str | None = None, limit: int | None = None, capped: bool = False
    ) -> Steps[list[results.Item]]:
        """Every item of the store. With `capped`, only the notes that fit under the store's `max_bytes`."""
        return _pages(results.Item, f"stores/{_part(store)}/items", limit, subject=subject, all=not capped)

    @operation
    def search(
        self, store: str, query: str, *, subject: str | None = None, k: int = 10, mode: str | None = None
    ) -> Steps[list[results.Hit]]:
        fields = {"query": query, "subject": subject, "k": k, "mode": mode}
        reply = yield Request("POST", f"stores/{_part(store)}/search", fields)
        return _read(list[results.Hit], reply.get("hits"))

    @operation
    def context(
        self, store: str, query: str, *, subject: str | None = None, max_tokens: int = 1000
    ) -> Steps[results.Context]:
        """The best items that fit the budget, framed as data for a prompt."""
        path = f"stores/{_part(store)}/context"
        return _ask(results.Context, "POST", path, query=query, subject=subject, max_tokens=max_tokens)

    @operation
    def recoverable(
        self, store: str, *, subject: str | None = None, generation: int | None = None, at: str | None = None
    ) -> Steps[results.Verdict]:
        """The verdict, which is true only if its status is `recoverable`."""
        path = f"stores/{_part(store)}/recoverability"
        return _ask(results.Verdict, "GET", path, subject=subject, generation=generation, at=at)

    @operation
    def repair(
        self,
        store: str,
        *,
        full: bool = False,
        dry_run: bool = False,
        accept_loss: bool = False,
        drop_orphans: bool = False,
        confirmation: str | None = None,
    ) -> Steps[results.Job]:
        """Start a repair; see `wait`."""
        options = {"full": full, "dry_run": dry_run, "accept_loss": accept_loss, "drop_orphans": drop_orphans}
        return _ask(results.Job, "POST", f"stores/{_part(store)}/repairs", **options, confirmation=confirmation)

    @operation
    def drill(self, store: str, *, sample: int | None = None) -> Steps[results.Job]:
        """Start a drill; see `wait`."""
        return _ask(results.Job, "POST", f"stores/{_part(store)}/drills", sample=sample)

    @operation
    def job(self, job: results.Job | str) -> Steps[results.Job]:
        return _ask(results.Job, "GET", _job_path(job))

    @operation
    def cancel(self, job: results.Job | str) -> Steps[results.Job]:
        return _ask(results.Job, "DELETE", _job_path(job))

    @operation
    def wait(self, job: results.Job | str, *, timeout: float | None = None) -> Steps[results.Job]:
        """The job once it has ended, however it ended: look at its `state`."""
        started, pause = time.monotonic(), 0.05
        while not (now := (yield from _ask(results.Job, "GET", _job_path(job)))).done:
            left = pause if timeout is None else started + timeout - time.monotonic()
            if left <= 0:
                raise TimedOut(f"The job {now.id} is still {now.state}.", "wait again, or cancel it")
            yield min(pause, left)
            pause = min(2.0, pause * 1.5)
        return now

    @operation
    def erase(
        self,
        *,
        subject: str | None = None,
        history: str | None = None,
        event: str | None = None,
        dry_run: bool = False,
        defer: bool = False,
        exact: bool = False,
        confirmation: str | None = None,
    ) -> Steps[results.Erasure]:
        """Returns once the keys are destroyed. It is complete only if `incomplete` is empty."""
        selector = {"subject": subject, "history": history, "event": event}
        how = {"dry_run": dry_run, "defer": defer, "exact": exact, "confirmation": confirmation}
        return _ask(results.Erasure, "POST", "erasures", **selector, **how)

    @operation
    def request_erasure(
        self, subject: str, *, history: str | None = None, id: str | None = None
    ) -> Steps[results.ErasureRequest]:
        """Ask the privacy role to erase. With an id of your own, it is safe to repeat."""
        return _ask(results.ErasureRequest, "POST", "erasure-requests", subject=subject, history=history, id=id)

    @operation
    def erasure_requests(
        self, *, subject: str | None = None, closed: bool = False
    ) -> Steps[list[results.ErasureRequest]]:
        """The open requests, oldest first; with `closed`, the others too."""
        return _pages(results.ErasureRequest, "erasure-requests", None, subject=subject, closed=closed)

    @operation
    def carry_out_request(
        self,
        id: str,
        *,
        subject: str | None = None,
        dry_run: bool = False,
        defer: bool = False,
        exact: bool = False,
        confirmation: str | None = None,
    ) -> Steps[results.Erasure]:
        path = f"erasure-requests/{_part(id)}/carry-out"
        how = {"dry_run": dry_run, "defer": defer, "exact": exact, "confirmation": confirmation}
        return _ask(results.Erasure, "POST", path, subject=subject, **how)

    @operation
    def decline_request(self, id: str) -> Steps[results.ErasureRequest]:
        return _ask(results.ErasureRequest, "POST", f"erasure-requests/{_part(id)}/decline")

    @operation
    def add_hold(
        self, subject: str, *, reason: str, history: str | None = None, exact: bool = False
    ) -> Steps[results.Hold]:
        return _ask(results.Hold, "POST", "holds", subject=subject, history=history, reason=reason, exact=exact)

    @operation
    def holds(self, *, subject: str | None = None) -> Steps[list[results.Hold]]:
        reply = yield Request("GET", "holds", {"subject": subject})
        return _read(list[results.Hold], reply.get("holds"))

    @operation
    def release_hold(self, id: str) -> Steps[results.Released]:
        return _ask(results.Released, "DELETE", f"holds/{_part(id)}")


def _ask(kind: type[R], method: str, path: str, /, **fields: Any) -> Steps[R]:
    return _read(kind, (yield Request(method, path, fields)))


def _pages(kind: type[R], path: str, limit: int | None, /, **fields: Any) -> Steps[list[R]]:
    found: list[R] = []
    cursor, name = None, re.split("[/-]", path)[-1]  # a page's list is named for the last word of its path
    while (room := _PAGE if limit is None else min(_PAGE, limit - len(found))) > 0:
        page = yield Request("GET", path, {**fields, "cursor": cursor, "limit": room})
        found += [_read(kind, each) for each in _read(list[Any], page.get(name))]
        if left_out := page.get("unreadable") or page.get("damaged"):
            log.warning("%d damaged %s were left out. Next: sourcekeep verify", left_out, name)
        if cursor is None and (beyond_cap := page.get("did_not_fit", {}).get("items")):
            log.warning("%d notes did not fit under the store's size cap, and were left out.", beyond_cap)
        if not (cursor := page.get("next_cursor")):
            break
    return found


def _part(name: str) -> str:
    """So that no name can lead to another route."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):
        raise UsageError("A store's name, or an id, has only letters, digits, dots, dashes and underscores.")
    return name


def _job_path(job: results.Job | str) -> str:
    return f"jobs/{_part(job.id if isinstance(job, results.Job) else job)}"


def _read(kind: type[R], data: object) -> R:
    try:
        result: R = _validator(kind)(data)  # type: ignore[arg-type]
    except ValueError:  # its message would quote content
        raise SourcekeepError(
            "The server's reply lacks fields that this client needs.", "check SOURCEKEEP_URL, and the server's version"
        ) from None
    return result


@cache
def _validator(kind: type) -> Callable[[object], Any]:
    from pydantic import TypeAdapter  # slow to import, and capture does without it

    return TypeAdapter(kind).validate_python
