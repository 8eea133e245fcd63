"""Notes and graphs by a real writer, beside one prompt for each whole history with the same model and limits.

    python benchmarks/writers.py notes TAU_BENCH.json --histories 3
    python benchmarks/writers.py kg SGD_DIALOGUES.json --histories 64 --writer extractive [--show]

Notes: coverage is the share of the prose's distinct codes, amounts, dates and numbers that the notes hold,
found by a plain pattern that the product does not use. Graphs: a fact is right if the dialogue's authors
labelled its object as that slot; the schema is made of the slots' names, with no cues or patterns.
"""

import argparse
import json
import random
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from scratch import build, ledger_of

from sourcekeep.api.operations import recall
from sourcekeep.api.operations.calls import Call
from sourcekeep.repair.builders import kg, notes
from sourcekeep.repair.builders.asking import Prompt
from sourcekeep.repair.builders.kg_schema import Schema
from sourcekeep.repair.models import calls, catalogue
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.protocols import Reply, Request

VALUE = re.compile(r"\b(?:\w*\d\w*[-:.]?)*\w*\d\w*\b|\b[A-Z]{6}\b")
LIST_NUMBER = re.compile(r"(?m)^\s*\d+\. ")


def single_prompts(call: Call, model: str, prompt: Prompt, texts: list[str]) -> list[Reply]:
    writer, budget = catalogue.writer(call.runtime.model(model, "writer")), Budget(call.runtime.limits)

    def ask(text: str) -> Reply:
        messages = [*prompt.messages, {"role": "user", "content": text}]
        return calls.complete(writer, Request(messages, writer.spec.max_output_tokens, prompt.schema), budget)

    with ThreadPoolExecutor(writer.spec.concurrency) as pool:
        replies = list(pool.map(ask, texts))
    print(f"baseline: {budget.spent()}; {sum(not reply.finished for reply in replies)} of {len(replies)} cut off")
    return replies


def measure_notes(runs: list[dict[str, Any]], model: str, show: bool) -> None:
    spoken = [[m for m in run["traj"] if m["role"] in ("user", "assistant") and m.get("content")] for run in runs]
    sources = ["\n".join(f"{m['role']}: {m['content']}" for m in messages) for messages in spoken]
    with ledger_of({"subject": str(at), "messages": run["traj"]} for at, run in enumerate(runs)) as call:
        print(build(call, "notes", writer=model, embedder="none"), flush=True)
        pages = [recall.list_items(call, "notes", str(at)).items for at in range(len(runs))]
        print(*(f"[{item.origin}] {item.text}" for page in pages for item in page if show), sep="\n", flush=True)
        kept = {
            "sourcekeep": ["\n".join(item.text for item in page) for page in pages],
            "its model's notes alone": ["\n".join(i.text for i in page if i.origin == "model") for page in pages],
            "baseline, cut-off text included": [
                r.text for r in single_prompts(call, model, notes.prompt(again=False), sources)
            ],
        }
    wanted = [set(VALUE.findall(LIST_NUMBER.sub("", source))) for source in sources]
    for name, texts in kept.items():
        found = sum(len(values & set(VALUE.findall(text))) for values, text in zip(wanted, texts, strict=True))
        size = sum(map(len, texts)) / sum(map(len, sources))
        total = sum(map(len, wanted))
        print(f"{name}: coverage {found / total:.2f} of {total} values; size {size:.2f} of the prose")


def slots(turn: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for frame in turn["frames"]:
        for slot in frame["slots"]:
            yield slot["slot"], turn["utterance"][slot["start"] : slot["exclusive_end"]]


def schema_of(dialogues: list[dict[str, Any]], others: list[dict[str, Any]]) -> dict[str, Any]:
    """One example for each slot, and one of small talk, from dialogues that are not scored."""
    names = sorted({name for dialogue in dialogues for turn in dialogue["turns"] for name, _ in slots(turn)})
    turns = [
        turn for dialogue in others for turn in dialogue["turns"] if {name for name, _ in slots(turn)} <= set(names)
    ]
    examples = {}
    for name in [*names, None]:
        if turn := next((t for t in turns if name in dict(slots(t)) or (name is None and not dict(slots(t)))), None):
            examples[turn["utterance"]] = [["user", *slot] for slot in slots(turn)]
    predicates = {name: {"many": True} for name in names}
    return {"predicates": predicates, "examples": [{"text": text, "facts": facts} for text, facts in examples.items()]}


def measure_graphs(
    dialogues: list[dict[str, Any]], others: list[dict[str, Any]], model: str, show: bool, baseline: bool
) -> None:
    schema = schema_of(dialogues, others)
    gold = {
        (at, name, value.lower())
        for at, d in enumerate(dialogues)
        for turn in d["turns"]
        for name, value in slots(turn)
    }
    records = (
        {
            "subject": str(at),
            "history": "h",
            "role": "user" if turn["speaker"] == "USER" else "assistant",
            "text": turn["utterance"],
        }
        for at, dialogue in enumerate(dialogues)
        for turn in dialogue["turns"]
    )
    with ledger_of(records) as call:
        print(build(call, "kg", writer=model, schema=schema, embedder="none"), flush=True)
        items = recall.list_items(call, "kg", None).items
        print(*(item.text for item in items if show), sep="\n", flush=True)
        texts = ["\n".join(turn["utterance"] for turn in dialogue["turns"]) for dialogue in dialogues]
        replies = single_prompts(call, model, kg.prompt(Schema(**schema)), texts) if baseline else []
    pair = re.compile(r'"predicate": "([^"]*)", "object": "([^"]*)"')
    found = {
        "sourcekeep": {(int(i.sources[0].subject), i.fact.predicate, i.fact.object.lower()) for i in items if i.fact},
    }
    if baseline:
        offered = {(at, p, o.lower()) for at, r in enumerate(replies) for p, o in pair.findall(r.text)}
        found["baseline, cut-off text included"] = offered
    for name, facts in found.items():
        right = len(facts & gold)
        precision, recalled = right / max(1, len(facts)), right / len(gold)
        print(f"{name}: precision {precision:.2f} of {len(facts)}; recall {recalled:.2f} of {len(gold)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["notes", "kg"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--histories", type=int, default=3)
    parser.add_argument("--writer", default="smollm2-360m")
    parser.add_argument("--show", action="store_true", help="print the items")
    parser.add_argument("--skip", type=int, default=0, help="score the histories after this many")
    parser.add_argument("--no-baseline", action="store_true", help="graphs: leave out the single prompt")
    arguments = parser.parse_args()
    everything = json.loads(arguments.file.read_text())
    random.Random(0).shuffle(everything)
    everything = everything[arguments.skip :] + everything[: arguments.skip]
    chosen, others = everything[: arguments.histories], everything[arguments.histories :]
    if arguments.kind == "notes":
        measure_notes(chosen, arguments.writer, arguments.show)
    else:
        baseline = arguments.writer != "extractive" and not arguments.no_baseline
        measure_graphs(chosen, others, arguments.writer, arguments.show, baseline)


if __name__ == "__main__":
    main()
