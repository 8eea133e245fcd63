"""A repair against a server that takes 200 ms a call, 32 at a time: in one process, on one worker, and on two.

The workers run in the topology of `make cluster`, and are timed from asking for the job to seeing it ended.
"""

import json
import time
from collections.abc import Iterator
from typing import Any

import pytest
from measuring import SOURCEKEEP, Bench, Figure, NotMeasured, run

from support import cluster as clusters
from support.keep import event
from support.models import ScriptedServer, echo

AT_A_TIME, LATENCY = 32, 0.2
IDEAL = AT_A_TIME / LATENCY


def measure(bench: Bench) -> Iterator[Figure]:
    """Each history takes one call."""
    calls = bench.size(4800)
    said = [event(f"s{n % 200}", f"h{n}", "1", f"My order is QX-{n}7K.") for n in range(calls)]
    with ScriptedServer() as server:
        server.write = lambda material: time.sleep(LATENCY) or echo(material)
        keeping_alive = {"protocol_version": "HTTP/1.1", "disable_nagle_algorithm": True, "wbufsize": -1}
        server.RequestHandlerClass = type("Handler", (server.RequestHandlerClass,), keeping_alive)
        settings = server.settings(more=f"concurrency = {AT_A_TIME}") + "[defaults]\nmax_tokens = 1_000_000_000\n"
        try:
            yield _in_one_process(bench, settings, said)
            yield from _on_workers(bench, settings, said)
        except pytest.skip.Exception as absent:
            raise NotMeasured(str(absent)) from None
        finally:
            server.shutdown()


def _in_one_process(bench: Bench, settings: str, said: list[dict[str, Any]]) -> Figure:
    (file := bench.folder / "events.jsonl").write_text("\n".join(map(json.dumps, said)))
    with bench.ledger(settings) as place:
        run(SOURCEKEEP, "ingest", file, env=place)
        run(
            SOURCEKEEP,
            "store",
            "add",
            "notes",
            "--kind",
            "notes",
            "--writer",
            "remote",
            "--embedder",
            "none",
            env=place,
        )

        def rate() -> float:
            ran = run(SOURCEKEEP, "repair", "notes", "--full", "--json", env=place)
            assert json.loads(ran.output)["spent"]["model_calls"] == len(said)
            return len(said) / ran.seconds

        pairs = bench.pairs(rate, lambda: IDEAL, repeats=3)
    return Figure(f"a repair of {len(said):,} calls, whole process", "ideal", "calls a second", pairs, at_least=0.85)


def _on_workers(bench: Bench, settings: str, said: list[dict[str, Any]]) -> Iterator[Figure]:
    with clusters.running(replicas=1, workers=2, settings=settings) as cluster:
        [http], second = cluster.connect("agent", "operator"), cluster.workers[1]
        http.post("/v1/events", json={"events": said}).raise_for_status()
        http.post(
            "/v1/stores", json={"name": "notes", "kind": "notes", "writer": "remote", "embedder": "none"}
        ).raise_for_status()
        second.stop()

        def two() -> float:
            second.start().started()
            try:
                return _rate(http, len(said))
            finally:
                second.stop()

        pairs = bench.pairs(two, lambda: _rate(http, len(said)), repeats=3)
    alone = [(one, IDEAL) for _, one in pairs]
    yield Figure("the same on one worker", "ideal", "calls a second", alone, at_least=0.85)
    yield Figure("the same on two workers", "one worker", "calls a second", pairs, at_least=1.7)


def _rate(http: Any, calls: int) -> float:
    started = time.perf_counter()
    job = http.post("/v1/stores/notes/repairs", json={"full": True}).raise_for_status().json()
    while not (result := http.get(f"/v1/jobs/{job['id']}").json()["result"]):
        time.sleep(0.2)
    seconds = time.perf_counter() - started
    assert result["from_scratch"] and result["spent"]["model_calls"] == calls, result
    return calls / seconds
