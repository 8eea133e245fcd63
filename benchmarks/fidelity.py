"""How well a drill's fidelity tells items that the source supports from items that it does not.

    python benchmarks/fidelity.py LOCOMO.json OBSERVATIONS.json

LoCoMo's observations stand for an adopted store. Half of each conversation's sessions are withheld from the ledger,
in four ways. The observations of the other half should come back from extractive notes, and those of the withheld half
should not. No item names its source, so only the comparison can tell them apart.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from retrieval import events
from scratch import ledger_of

from sourcekeep.api.operations import rebuilding, stores
from sourcekeep.api.operations.calls import Call
from sourcekeep.repair.connectors.detection import locate

KEPT: dict[str, Callable[[int, int], bool]] = {  # by a session's number, and how many there are
    "odd sessions": lambda number, total: number % 2 == 1,
    "even sessions": lambda number, total: number % 2 == 0,
    "first half": lambda number, total: number <= total / 2,
    "second half": lambda number, total: number > total / 2,
}


def given_back(call: Call, name: str, subject: str, notes: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "MEMORY.md")
        path.write_text("".join(f"- {note}\n" for note in notes))
        stores.adopt_store(
            call, name, locate(str(path), "markdown", None, None), None, {"subject": subject, "embedder": "none"}
        )
        (gate,) = (gate for gate in rebuilding.drill(call, name).gates if gate.name == "fidelity")
    return (gate.value or 0) * len(notes)


def measure(samples: list[Any], observations: dict[str, Any], kept: Callable[[int, int], bool]) -> dict[str, float]:
    """The share of the supported observations that come back, and of the others."""
    found, totals = {"supported": 0.0, "unsupported": 0.0}, {"supported": 0, "unsupported": 0}
    for sample in samples:
        subject, turns = sample["sample_id"], list(events(sample))
        sessions = len({turn["history"] for turn in turns})
        recorded = [turn for turn in turns if kept(int(turn["history"].removeprefix("session_")), sessions)]
        ids = {turn["id"] for turn in recorded}
        with ledger_of(recorded) as call:
            for name in found:
                notes = [
                    each["note"] for each in observations[subject] if (each["turn"] in ids) == (name == "supported")
                ]
                found[name] += given_back(call, name, subject, notes)
                totals[name] += len(notes)
    return {name: round(found[name] / totals[name], 3) for name in found}


if __name__ == "__main__":
    conversations, observed = (json.loads(Path(path).read_text()) for path in sys.argv[1:])
    print(json.dumps({split: measure(conversations, observed, rule) for split, rule in KEPT.items()}, indent=1))
