"""A store of 10,000 subjects against one of 1,000, on the extractive writer, through a running server.

Each subject has two histories of two events. The store is rolling. Before each verdict one event is appended, so that
there is a change to count, and that append is not timed. A repair is timed from its request until its job has ended.
"""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import count

import http_load
import workload
from measuring import SOURCEKEEP, Bench, Figure, run, seconds

from sourcekeep import Client

_ROLES = ("--role", "agent", "--role", "operator", "--role", "privacy")
_POLL_SECONDS = 0.01
_LONGEST_WAIT_SECONDS = 120
_FRESH_SECONDS = 2.0


class _Store:
    def __init__(self, bench: Bench, stack: ExitStack, subjects: int):
        self._place = stack.enter_context(bench.ledger(http_load.NO_RATE_LIMIT))
        self._numbers = count(1)
        file = workload.write_events(bench.folder / "events.jsonl", 4 * subjects, a_history=2, histories_a_subject=2)
        self._run("ingest", file)
        self._run("store", "add", "notes", "--kind", "notes", "--embedder", "none", "--rolling")
        self._run("repair", "notes")
        token = json.loads(self._run("token", "create", *_ROLES))["token"]
        server = stack.enter_context(http_load.serving(self._place))
        self._client = stack.enter_context(Client(server.url, token))
        for warm_up in (self.verdict, self.erasure, self.repair):
            warm_up()

    def verdict(self) -> float:
        self._append()
        return seconds(lambda: _require(self._client.recoverable("notes")))

    def subjects_verdict(self) -> float:
        subject, _ = self._append()
        return seconds(lambda: _require(self._client.recoverable("notes", subject=subject)))

    def search(self) -> float:
        return seconds(lambda: _require(self._client.search("notes", "refund", subject="person-0")))

    def erasure(self) -> float:
        subject = f"person-{next(self._numbers)}"
        return seconds(lambda: _require(self._client.erase(subject=subject).events))

    def repair(self) -> float:
        self._repair()
        self._append()
        return seconds(self._repair)

    def refresh_every_second(self) -> None:
        self._run("store", "set", "notes", "--refresh-every", "1s")

    def time_until_found(self) -> float:
        subject, code = self._append()
        return seconds(lambda: _wait_for(lambda: self._finds(subject, code)))

    def _finds(self, subject: str, code: str) -> bool:
        return any(code in hit.text for hit in self._client.search("notes", code, subject=subject))

    def _append(self) -> tuple[str, str]:
        number = next(self._numbers)
        subject, code = f"person-{number}", f"ZZ-{7000 + number}"
        self._client.append([{"subject": subject, "history": "new", "id": "1", "text": f"My new order is {code}."}])
        return subject, code

    def _repair(self) -> None:
        job = self._client.repair("notes")
        _wait_for(lambda: self._client.job(job.id).state == "succeeded")

    def _run(self, *command: object) -> str:
        return run(SOURCEKEEP, *command, "--json", env=self._place).output


def measure(bench: Bench) -> Iterator[Figure]:
    few = bench.size(1000, least=100)
    baseline, at = f"at {few:,}", f"at {10 * few:,} subjects"
    with ExitStack() as stack:
        small, large = (_Store(bench, stack, subjects) for subjects in (few, 10 * few))
        timed: dict[str, Callable[[_Store], float]] = {
            "a store's verdict": _Store.verdict,
            "a subject's verdict": _Store.subjects_verdict,
            "searching one subject": _Store.search,
            "erasing one subject": _Store.erasure,
            "a repair after one event": _Store.repair,
        }
        for name, work in timed.items():
            pairs = bench.pairs(partial(work, large), partial(work, small), repeats=9)
            yield Figure(f"{name}, {at}", baseline, "s", pairs, at_most=1.5)

        large.refresh_every_second()
        slowest = max(large.time_until_found() for _ in range(bench.repeats or 9))
        work = f"the longest wait until an appended event is found, {at} and --refresh-every 1s"
        yield Figure(work, "two seconds", "s", [(slowest, _FRESH_SECONDS)], at_most=1)


def _require(outcome: object) -> None:
    assert outcome, outcome


def _wait_for(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(_POLL_SECONDS)
