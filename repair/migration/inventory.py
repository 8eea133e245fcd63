"""All that decides how one side of a migration behaves, and what differs between two."""

from dataclasses import asdict
from typing import Any

from sourcekeep.ledger.histories import segments
from sourcekeep.repair.models import catalogue, spaces, workers
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.prompt_files import prompt_file
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.models.specs import ModelSpec
from sourcekeep.repair.quality import measures
from sourcekeep.repair.recall import answering, ranking, search
from sourcekeep.repair.stores import recipes
from sourcekeep.repair.stores.stores import Store

Inventory = dict[str, Any]
_METRICS = {"min_coverage", "min_retrieval", "min_answers", "max_latency_ms"}


def describe(store: Store, space: Space | None) -> Inventory:
    recipe, indexed = recipes.recipe(store), store.kind == "embeddings"
    return {
        "writer": None if indexed else _model(store.spec),
        "writer_prompt": recipe.get("prompt"),
        "reader": _model(store.reader) if store.reader else None,
        "reader_prompt": recipes.fingerprint(prompt_file("reader")),
        "embedder": _model(store.spec) if indexed else None,
        "space": asdict(space) if space else None,
        "format": {"kind": store.kind, "max_bytes": store.max_bytes if store.kind == "notes" else None},
        "schema": recipe.get("schema"),
        "chunking": {
            "builders": recipes.BUILDERS_VERSION,
            "chunk_tokens": store.spec.chunk_tokens,
            "segment_events": segments.MAX_EVENTS,
        },
        "retrieval": {
            "mode": search.default_mode(store),
            "ranking": ranking.VERSION,
            "hits": measures.TOP,
            "context_tokens": answering.CONTEXT_TOKENS,
        },
        "scope": {"subject": store.row.subject.hex() or None, "retention": store.options.retention},
        "limits": asdict(store.limits),
        "metrics": store.options.model_dump(include=_METRICS),
    }


def measure_space(store: Store, budget: Budget) -> Space | None:
    if store.kind != "embeddings":
        return None
    return workers.run_one(lambda: spaces.measure(catalogue.embedder(store.spec), budget), budget)


def differences(one: Inventory, other: Inventory) -> list[str]:
    def same(name: str) -> bool:
        if name == "space" and one[name] and other[name]:
            return Space(**one[name]).same_as(Space(**other[name]))
        return bool(one[name] == other.get(name))

    return [name for name in one if not same(name)]


def shown(inventory: Inventory) -> Inventory:
    """With its fingerprint, and without the probe vectors."""
    space = inventory["space"] and {name: value for name, value in inventory["space"].items() if name != "probes"}
    return {**inventory, "space": space, "fingerprint": recipes.fingerprint(inventory)}


def _model(spec: ModelSpec) -> dict[str, Any]:
    fingerprint = recipes.fingerprint([spec.identity(), spec.url])
    return {"name": spec.name, "model": spec.model, "revision": spec.revision, "fingerprint": fingerprint}
