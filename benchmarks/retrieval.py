"""How well search finds what the annotators of LoCoMo and LongMemEval marked.

    python benchmarks/retrieval.py locomo LOCOMO.json [--rerank MODEL]
    python benchmarks/retrieval.py longmemeval LONGMEMEVAL_S.json [--embedder minilm-int8] [--kind notes]

LoCoMo: the share of gold turns among the top 10 hits. Questions of categories 1 to 4 with at least one valid evidence
id count. Each session is a history. Only what the speakers wrote is ingested: no captions, summaries or observations.

LongMemEval: the share of questions with all their gold sessions among the first five sessions that the hits cite.
The file is a JSON list, or JSON Lines, which may be gzipped.
"""

import argparse
import gzip
import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from typing import Any

from ranking_weights import report_held_out
from scratch import build, ledger_of

from sourcekeep.api.operations import recall
from sourcekeep.repair.recall.search import Query, SearchOptions

_MODES = ("dense", "keyword", "hybrid")
_HITS_FOR_FIVE_SESSIONS = 500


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


def locomo(samples: list[dict[str, Any]], arguments: argparse.Namespace) -> None:
    asked = [pair for sample in samples for pair in questions(sample)]
    variants = [SearchOptions(mode=mode) for mode in _MODES]
    if arguments.rerank:
        variants.append(SearchOptions(reranker=arguments.rerank))

    with ledger_of(event for sample in samples for event in events(sample)) as call:
        print(build(call, arguments.kind, embedder=arguments.embedder))
        for options in variants:
            results = recall.search(call, arguments.kind, [query for query, _ in asked], options)
            found = [
                (len(gold & {source.id for hit in result.hits for source in hit.sources}), len(gold))
                for (_, gold), result in zip(asked, results, strict=True)
            ]
            pooled = sum(hits for hits, _ in found) / sum(gold for _, gold in found)
            mean = fmean(hits / gold for hits, gold in found)
            print(f"{options}: {mean:.3f} by question, {pooled:.3f} pooled, over {len(asked)} questions", flush=True)
        if arguments.kind == "embeddings":
            report_held_out(call, arguments.kind, asked)


def haystack(sample: dict[str, Any]) -> Iterator[dict[str, Any]]:
    sessions = zip(sample["haystack_session_ids"], sample["haystack_dates"], sample["haystack_sessions"], strict=True)
    for number, (session, date, turns) in enumerate(sessions):
        time = datetime.strptime(date, "%Y/%m/%d (%a) %H:%M").replace(tzinfo=UTC)
        for position, turn in enumerate(turns):
            where = {"subject": sample["question_id"], "history": session, "id": f"{number}.{position}"}
            yield {**where, "role": turn["role"], "text": turn["content"], "time": time.isoformat()}


def longmemeval(samples: list[dict[str, Any]], arguments: argparse.Namespace) -> None:
    queries = [Query(sample["question"], sample["question_id"]) for sample in samples]
    with ledger_of(event for sample in samples for event in haystack(sample)) as call:
        print(build(call, arguments.kind, embedder=arguments.embedder, max_tokens=10**9, max_seconds=10**6))
        for mode in _MODES:
            results = recall.search(call, arguments.kind, queries, SearchOptions(_HITS_FOR_FIVE_SESSIONS, mode))
            complete = 0
            for sample, result in zip(samples, results, strict=True):
                sessions = dict.fromkeys(source.history for hit in result.hits for source in hit.sources)
                complete += set(sample["answer_session_ids"]) <= set(list(sessions)[:5])
            print(f"{mode}: {complete / len(samples):.3f} of {len(samples)} questions", flush=True)


def read_samples(path: Path) -> list[dict[str, Any]]:
    content = path.read_bytes()
    if path.suffix == ".gz":
        content = gzip.decompress(content)
    if content.lstrip().startswith(b"["):
        return json.loads(content)
    return [json.loads(line) for line in content.splitlines()]


def main() -> None:
    benchmarks = {"locomo": locomo, "longmemeval": longmemeval}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("file", type=Path)
    parser.add_argument("--kind", choices=["embeddings", "notes"], default="embeddings")
    parser.add_argument("--embedder", default="minilm")
    parser.add_argument("--rerank")
    arguments = parser.parse_args()
    benchmarks[arguments.benchmark](read_samples(arguments.file), arguments)


if __name__ == "__main__":
    main()
