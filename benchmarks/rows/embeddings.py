"""A whole embeddings repair (decrypt, embed, seal, check) against SentenceTransformer.encode alone."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import workload
from measuring import Bench, Figure, NotMeasured, seconds
from scratch import ledger_of

from sourcekeep.api.operations import rebuilding, stores
from sourcekeep.api.operations.calls import Call
from sourcekeep.repair.operations.repair_requests import RepairRequest

_SAME_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def measure(bench: Bench) -> Iterator[Figure]:
    if find_spec("sentence_transformers") is None:
        raise NotMeasured("it needs: pip install sentence-transformers")
    from sentence_transformers import SentenceTransformer  # after the product, which switches telemetry off

    events = workload.turns(bench.size(2000), a_history=50, most_sentences=6)
    texts, model = [event["text"] for event in events], SentenceTransformer(_SAME_MODEL, device="cpu")
    model.encode(texts[:64])

    def encode() -> float:
        return len(texts) / seconds(lambda: model.encode(texts))

    for embedder, target in (("minilm", 1.2), ("minilm-int8", 2)):
        _repair_rate(embedder, events[:10])  # loads the model
        pairs = bench.pairs(partial(_repair_rate, embedder, events), encode, repeats=3)
        work = f"a repair of {len(texts):,} events with {embedder}"
        yield Figure(work, "SentenceTransformer.encode", "texts a second", pairs, at_least=target)


def _repair_rate(embedder: str, events: list[dict[str, str]]) -> float:
    with ledger_of(events) as call:
        stores.add_store(call, "index", "embeddings", {"embedder": embedder})
        return len(events) / seconds(partial(_repair, call))


def _repair(call: Call) -> None:
    report = rebuilding.repair(call, "index", RepairRequest())
    assert report.activated, report.reasons
