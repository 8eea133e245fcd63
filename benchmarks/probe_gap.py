"""How far a drill's generated probes are from LoCoMo's real questions, on stores of different worth.

    python benchmarks/probe_gap.py LOCOMO.json [--conversations 3:5]

The real questions are those of categories 1 to 4 that have a gold turn. They are given to each store as its own probes,
with those turns as their sources, so one drill scores both kinds.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from retrieval import events
from scratch import ledger_of

from sourcekeep.api.operations import probes, rebuilding, stores
from sourcekeep.repair.quality.gates import Gate
from sourcekeep.repair.quality.probe import Probe
from sourcekeep.repair.stores.options import Kind

STORES: dict[str, tuple[Kind, dict[str, Any]]] = {
    "index": ("embeddings", {}),
    "notes": ("notes", {}),
    "notes-in-24k": ("notes", {"max_bytes": 24 << 10}),
    "notes-in-4k": ("notes", {"max_bytes": 4 << 10}),
    "graph": ("kg", {}),
}


def real_probes(sample: dict[str, Any]) -> Iterator[Probe]:
    turns = {event["id"]: event for event in events(sample)}
    for entry in sample["qa"]:
        if entry["category"] == 5:
            continue
        gold = [turns[name] for name in dict.fromkeys(entry["evidence"]) if name in turns]
        sources = tuple((turn["history"], turn["id"]) for turn in gold)
        if sources:
            yield Probe(sample["sample_id"], entry["question"], str(entry["answer"]), sources)


def compare(gate: Gate) -> str:
    (real,) = [figure for figure in gate.probes if figure.kind == "own"]
    generated = [figure for figure in gate.probes if figure.kind != "own"]
    count = sum(figure.of for figure in generated)
    share = sum(figure.value * figure.of for figure in generated) / count
    return f"generated {share:.2f} of {count}, real {real.value:.2f} of {real.of}, gap {share - real.value:+.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--conversations", default=":", help="which of them, as a Python slice")
    arguments = parser.parse_args()
    bounds = [int(bound) if bound else None for bound in arguments.conversations.split(":")]
    samples = json.loads(arguments.file.read_text())[slice(*bounds)]
    questions = [("LoCoMo", probe) for sample in samples for probe in real_probes(sample)]

    with ledger_of(event for sample in samples for event in events(sample)) as call:
        for name, (kind, options) in STORES.items():
            stores.add_store(call, name, kind, options)
            probes.add_probes(call, name, questions)
            report = rebuilding.drill(call, name)
            print(f"{name}: {'passed' if report.passed else 'failed'}", flush=True)
            for gate in report.gates:
                if gate.probes:
                    print(f"  {gate.name}: {compare(gate)}", flush=True)


if __name__ == "__main__":
    main()
