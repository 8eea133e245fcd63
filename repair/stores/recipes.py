"""Describe all that decides a store's content, and the conditions under which a drill proves it.

The fingerprints of both are stored with each run. To change what goes into one voids every proof on record.
"""

from dataclasses import asdict
from hashlib import sha256
from typing import Any, Final, NotRequired, cast

from typing_extensions import TypedDict

from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.repair.builders.kg_schema import Schema
from sourcekeep.repair.models.prompt_files import prompt_file
from sourcekeep.repair.models.specs import EXTRACTIVE
from sourcekeep.repair.pipelines import identity
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Limits

BUILDERS_VERSION = 2  # Raise this whenever a builder would cut or word the same events differently.
ANSWERED_BY: Final = "answered_by"  # a key of BuiltRecipe
_GATE_OPTIONS = {"min_coverage", "min_retrieval", "min_answers", "max_latency_ms", "reader", "retention"}


class SchemaIdentity(TypedDict):
    """Which schema a knowledge graph follows."""

    name: str
    version: str
    hash: str


class Recipe(TypedDict):
    """All that decides a store's content. It is hashed and stored as JSON."""

    kind: str
    builders: int
    name: str  # of the model that builds the store
    model: dict[str, Any]  # those of the model's settings that decide its output
    prompt: NotRequired[str]  # its fingerprint, if a model writes the store
    schema: NotRequired[SchemaIdentity]
    keep_secrets: NotRequired[bool]
    pipeline: NotRequired[identity.Identity]  # With one, `name` is its name, and `model` has its models by name.


class BuiltRecipe(Recipe):
    """A recipe as a generation keeps it, with what only a build can learn. That is no part of the fingerprint.

    A generation that was imported has only `kind`, `name` and `space`.
    """

    space: Any  # the fields of an index's embedding Space, or else None
    answered_by: NotRequired[str | None]  # what really answered under the model's name


def recipe(store: Store) -> Recipe:
    """Return the recipe by which the store would be built today."""
    described = _describe_maker(store)
    if store.options.keep_secrets:
        described["keep_secrets"] = True
    return described


def _describe_maker(store: Store) -> Recipe:
    if pipeline := store.pipeline:
        models = {spec.name: spec.identity() for spec in store.makers}
        code = identity.identify(pipeline)
        return Recipe(kind=store.kind, builders=BUILDERS_VERSION, name=pipeline.name, model=models, pipeline=code)

    described = Recipe(kind=store.kind, builders=BUILDERS_VERSION, name=store.model_name, model=store.spec.identity())
    if store.kind != "embeddings" and store.model_name != EXTRACTIVE:
        described["prompt"] = fingerprint(prompt_file(store.kind))
    if store.kind == "kg":
        described["schema"] = _identify_schema(store.schema)
    return described


def built_recipe(generation: Generation) -> BuiltRecipe:
    """Return the recipe by which a generation was built."""
    return cast(BuiltRecipe, generation.recipe)


def recipe_fingerprint(store: Store) -> str:
    """Return the fingerprint of the recipe by which the store would be built today."""
    return fingerprint(recipe(store))


def conditions(store: Store) -> str:
    """Return a fingerprint of what else decides whether a run passes.

    That is the limits, the gates and their probes, the scope, and where and how widely the models are served.
    """
    options = store.options
    gates = options.model_dump(include=_GATE_OPTIONS)

    size_cap = None
    if options.min_coverage:
        size_cap = store.max_bytes

    probes_version = None
    if options.min_coverage or options.min_retrieval or options.min_answers:
        probes_version = store.row.probes

    reader_identity = None
    if reader := store.reader:
        reader_identity = reader.identity()

    scope = store.row.subject.hex()
    serving = [model.spec.serving() for model in store.models()]
    parts: list[object] = [_as_floats(store.limits), gates, size_cap, probes_version, reader_identity, scope, serving]
    if store.default_gates:
        parts.append([store.default_gates, options.max_bytes])
    if store.row.adopted:
        parts.append(store.min_fidelity)
    if embedder := store.item_embedder:
        parts.append([embedder.identity(), embedder.usd_per_million_input])
    if pipeline := store.pipeline:
        # A run does not say which of its models took which tokens, so its cost holds only at the same prices.
        prices = [(spec.usd_per_million_input, spec.usd_per_million_output) for spec in store.makers]
        parts.append([pipeline.concurrency, pipeline.timeout_seconds, prices])
    return fingerprint(parts)


def fingerprint(value: object) -> str:
    """Return a short hash of any JSON value. It does not depend on the order of keys."""
    return sha256(canonical(value)).hexdigest()[:16]


def _identify_schema(schema: Schema) -> SchemaIdentity:
    return SchemaIdentity(name=schema.name, version=schema.version, hash=fingerprint(schema.model_dump()))


def _as_floats(limits: Limits) -> dict[str, float | None]:
    """Spell each limit so that 60 and 60.0 hash alike. Zero stays as it is, as in the fingerprints on record."""
    return {name: limit and float(limit) for name, limit in asdict(limits).items()}
