"""A repair through the pipeline `mem0` against mem0 called directly, with a server that takes 200 ms a call.

Each `add` makes one chat call and two embedding calls. Each side is a process of its own, and works on 8 subjects at
once. Its rate counts from its first call of the model to its end, and the time before that call is its start-up.
"""

import json
import logging
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from typing import Any, NamedTuple

from measuring import SOURCEKEEP, Bench, Figure, NotMeasured, run

from support.mem0s import config_of, extract
from support.models import ScriptedServer

AT_A_TIME, LATENCY = 8, 0.2
ADDS_A_SUBJECT = 20


class Timing(NamedTuple):
    start_up: float  # seconds
    rate: float  # adds a second


class SlowModel(ScriptedServer):
    """Answers as mem0's models would, after the latency, and times the process that calls it."""

    def __init__(self) -> None:
        super().__init__()
        keeping_alive = {"protocol_version": "HTTP/1.1", "disable_nagle_algorithm": True, "wbufsize": -1}
        self.RequestHandlerClass = type("Handler", (self.RequestHandlerClass,), keeping_alive)
        self.write = self._answer
        self._call_times: list[float] = []

    def timing(self, work: Callable[[], object], adds: int) -> Timing:
        """Do the work, which must make all the calls of this many adds."""
        self._call_times.clear()
        self.posts.clear()
        started = time.perf_counter()
        work()
        ended = time.perf_counter()
        assert len(self._call_times) == 3 * adds, len(self._call_times)
        first_call = min(self._call_times)
        return Timing(start_up=first_call - started, rate=adds / (ended - first_call))

    def _answer(self, prompt: str) -> str:
        self._call_times.append(time.perf_counter())
        time.sleep(LATENCY)
        return extract(prompt)


def measure(bench: Bench) -> Iterator[Figure]:
    if find_spec("mem0") is None:
        raise NotMeasured("it needs: pip install mem0ai")
    subjects = [f"user-{number}" for number in range(bench.size(32, least=AT_A_TIME))]
    texts = [f"My order is QX-{number}7K." for number in range(bench.size(ADDS_A_SUBJECT, least=2))]
    adds = len(subjects) * len(texts)
    (events := bench.folder / "events.jsonl").write_text("\n".join(map(json.dumps, _captured(subjects, texts))))
    ours: list[Timing] = []
    theirs: list[Timing] = []

    with SlowModel() as server:
        config = config_of(bench.folder, server)
        (bench.folder / "mem0.json").write_text(json.dumps(config))
        with bench.ledger(_settings(server, bench)) as place:
            run(SOURCEKEEP, "ingest", events, env=place)
            run(SOURCEKEEP, "store", "add", "notes", "--kind", "notes", "--pipeline", "mem0", env=place)

            def replayed() -> float:
                ours.append(server.timing(lambda: run(SOURCEKEEP, "repair", "notes", "--full", env=place), adds))
                return ours[-1].rate

            def direct() -> float:
                theirs.append(server.timing(lambda: _in_a_process(config, subjects, texts, str(bench.folder)), adds))
                return theirs[-1].rate

            rates = bench.pairs(replayed, direct, repeats=3)
        server.shutdown()

    work = f"a replay of {adds:,} adds of {len(subjects)} subjects"
    yield Figure(work, "mem0 called directly", "adds a second", rates, at_least=0.9)
    start_ups = [(own.start_up, other.start_up) for own, other in zip(ours, theirs, strict=True)]
    yield Figure("its start-up", "mem0 called directly", "seconds", start_ups)


def _settings(server: ScriptedServer, bench: Bench) -> str:
    model = server.settings(more=f"concurrency = {AT_A_TIME}")
    pipeline = f'entry = "mem0"\nconfig = "{bench.folder}/mem0.json"\nmodels = ["remote"]\nconcurrency = {AT_A_TIME}'
    return f"{model}[pipelines.mem0]\n{pipeline}\n[defaults]\nmax_tokens = 1_000_000_000\n"


def _captured(subjects: list[str], texts: list[str]) -> Iterator[dict[str, Any]]:
    """Yield the events that `wrap_mem0` would have recorded, one for each `add`."""
    for subject in subjects:
        for number, text in enumerate(texts):
            options = {"add": str(number), "scope": {"user_id": subject}, "metadata": {}, "infer": True}
            yield {"subject": subject, "history": "mem0", "id": str(number), "text": text, "replay": options}


def _in_a_process(*arguments: Any) -> None:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        process.submit(_call_mem0, *arguments).result()


def _call_mem0(config: dict[str, Any], subjects: list[str], texts: list[str], folder: str) -> None:
    """Make the adds from threads. Like a replay, mem0 keeps its state in memory. Each thread reuses one Memory."""
    os.environ.update(MEM0_TELEMETRY="False", MEM0_DIR=folder, OPENROUTER_API_KEY="", no_proxy="127.0.0.1")
    logging.getLogger("mem0").setLevel(logging.ERROR)
    from mem0 import Memory

    config["history_db_path"] = ":memory:"
    config["vector_store"]["config"]["path"] = ":memory:"
    memories = [Memory.from_config(config) for _ in range(AT_A_TIME)]

    def add_all(thread: int) -> None:
        for subject in subjects[thread::AT_A_TIME]:
            for text in texts:
                memories[thread].add(text, user_id=subject)

    with ThreadPoolExecutor(AT_A_TIME) as threads:
        list(threads.map(add_all, range(AT_A_TIME)))
