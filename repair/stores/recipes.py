"""Fingerprints: of all that decides a store's content, and of the conditions under which a drill proves it."""

from dataclasses import asdict
from hashlib import sha256
from typing import Any

from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.repair.models.prompt_files import prompt_file
from sourcekeep.repair.models.specs import EXTRACTIVE
from sourcekeep.repair.stores.stores import Store

# Raise this whenever a builder would cut or word the same events differently.
BUILDERS_VERSION = 1
ANSWERED_BY = "answered_by"  # in a generation's recipe: what really answered for its writer
_GATES = {"min_coverage", "min_retrieval", "min_answers", "max_latency_ms", "reader", "retention"}


def fingerprint(value: object) -> str:
    return sha256(canonical(value)).hexdigest()[:16]


def recipe(store: Store) -> dict[str, Any]:
    """A generation adds its embedding space to this, once the embedder has been measured."""
    described = {
        "kind": store.kind,
        "builders": BUILDERS_VERSION,
        "name": store.model_name,
        "model": store.spec.identity(),
    }
    if store.kind != "embeddings" and store.model_name != EXTRACTIVE:
        described["prompt"] = fingerprint(prompt_file(store.kind))
    if store.kind == "kg":
        schema = store.schema
        described["schema"] = {"name": schema.name, "version": schema.version, "hash": fingerprint(schema.model_dump())}
    return described


def conditions(store: Store) -> str:
    """Limits, gates and their probes, scope and where and how widely the models are served."""
    limits = {name: value and float(value) for name, value in asdict(store.limits).items()}
    cap = store.max_bytes if store.options.min_coverage else None
    options = store.options
    probes = store.row.probes if options.min_coverage or options.min_retrieval or options.min_answers else None
    reader = store.reader and store.reader.identity()
    served = [(spec.url, spec.concurrency) for spec, _ in store.models()]
    fidelity = [store.min_fidelity] if store.row.adopted else []
    gates = store.options.model_dump(include=_GATES)
    return fingerprint([limits, gates, cap, probes, reader, store.row.subject.hex(), served, *fidelity])
