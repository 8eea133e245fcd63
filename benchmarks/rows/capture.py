"""What `Capture.record` costs an agent, against writing the same event to a log file as a line of JSON.

The server is down, so that it does not take the agent's processor. Every entry is sealed, and goes to the spool.
"""

import json
import logging
import socket
from collections.abc import Iterator

import workload
from measuring import SOURCEKEEP, Bench, Figure, run, seconds

import sourcekeep


def measure(bench: Bench) -> Iterator[Figure]:
    logging.getLogger("sourcekeep").setLevel(logging.ERROR)  # it would warn that the server is down
    texts = [event["text"] for event in workload.events(bench.size(5000))]
    with bench.ledger() as place, socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unanswered.getsockname()[1]}"
        token = json.loads(run(SOURCEKEEP, "token", "create", "--role", "agent", "--json", env=place).output)["token"]

        def recorded() -> float:
            with bench.scratch() as spool, sourcekeep.Capture(url, token, spool=spool) as capture:
                return seconds(lambda: [capture.record(text, subject="a") for text in texts]) / len(texts) * 1e6

        def logged() -> float:
            log = logging.Logger("baseline")
            with bench.scratch() as folder:
                log.addHandler(file := logging.FileHandler(folder / "log"))
                taken = seconds(lambda: [log.info(json.dumps({"subject": "a", "text": text})) for text in texts])
                file.close()
            return taken / len(texts) * 1e6

        work = f"`Capture.record`, {len(texts):,} times"
        yield Figure(work, "a line in a log file", "microseconds a call", bench.pairs(recorded, logged))
