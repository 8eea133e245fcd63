"""The share of LoCoMo's gold turns among the top 10 turns.

    python benchmarks/retrieval.py LOCOMO.json [--rerank MODEL]

Questions of categories 1 to 4 with at least one valid evidence id count. Each session is a history. Only what
the speakers wrote is ingested: no captions, summaries or observations.
"""

import argparse
import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from typing import Any

from scratch import build, ledger_of

from sourcekeep.api.operations import recall
from sourcekeep.repair.recall.search import Query, SearchOptions


def events(sample: dict[str, Any]) -> Iterator[dict[str, Any]]:
    conversation = sample["conversation"]
    for session in sorted(
        (key for key in conversation if re.fullmatch(r"session_\d+", key)), key=lambda key: int(key[8:])
    ):
        time = datetime.strptime(conversation[f"{session}_date_time"], "%I:%M %p on %d %B, %Y").replace(tzinfo=UTC)
        for turn in conversation[session]:
            where = {"subject": sample["sample_id"], "history": session, "id": turn["dia_id"]}
            yield {**where, "name": turn["speaker"], "text": turn["text"], "time": time.isoformat()}


def questions(sample: dict[str, Any]) -> Iterator[tuple[Query, set[str]]]:
    turns = {event["id"] for event in events(sample)}
    for entry in sample["qa"]:
        if entry["category"] != 5 and (gold := turns & set(entry["evidence"])):
            yield Query(entry["question"], sample["sample_id"]), gold


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--rerank")
    arguments = parser.parse_args()
    samples = json.loads(arguments.file.read_text())
    asked = [pair for sample in samples for pair in questions(sample)]
    variants = [SearchOptions(mode="dense"), SearchOptions(mode="keyword"), SearchOptions()]
    with ledger_of(event for sample in samples for event in events(sample)) as call:
        print(build(call, "embeddings"))
        for options in variants + ([SearchOptions(reranker=arguments.rerank)] if arguments.rerank else []):
            results = recall.search(call, "embeddings", [query for query, _ in asked], options)
            found = [
                (len(gold & {hit.sources[0].id for hit in result.hits}), len(gold))
                for (_, gold), result in zip(asked, results, strict=True)
            ]
            pooled = sum(hits for hits, _ in found) / sum(gold for _, gold in found)
            mean = fmean(hits / gold for hits, gold in found)
            print(f"{options}: {mean:.3f} by question, {pooled:.3f} pooled, over {len(asked)} questions", flush=True)


if __name__ == "__main__":
    main()
