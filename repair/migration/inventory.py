"""List everything that decides how one side of a migration behaves, and compare two such lists.

An inventory is stored and hashed as JSON, as part of a plan.
"""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NotRequired, cast

from typing_extensions import TypedDict  # before Python 3.12, pydantic refuses the one in typing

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

NumbersByName = dict[str, int | float | None]
_METRIC_OPTIONS = {"min_coverage", "min_retrieval", "min_answers", "max_latency_ms"}


class ModelPart(TypedDict):
    """A writer, reader or embedder."""

    name: str
    model: str | None
    revision: str | None
    fingerprint: str  # of its settings and its server's address


class SpacePart(TypedDict):
    """The fields of an embedding space."""

    fingerprint: str
    model: str
    dimensions: int
    probes: NotRequired[str]  # left out of what users are shown


class FormatPart(TypedDict):
    """The kind of store, and the size cap if it holds notes."""

    kind: str
    max_bytes: int | None


class ChunkingPart(TypedDict):
    """How source is cut up for the writer or embedder."""

    builders: int  # their version
    chunk_tokens: int  # 0 for a pipeline
    segment_events: int


class RetrievalPart(TypedDict):
    """How items are chosen for the reader."""

    mode: str
    ranking: int  # its version
    hits: int
    context_tokens: int


class ScopePart(TypedDict):
    """The histories that the store draws on. None stands for all."""

    subject: str | None  # as a keyed hash
    retention: str | None


class Inventory(TypedDict):
    """Everything that decides how one side behaves. A part that its kind of store lacks is None."""

    writer: ModelPart | None
    writer_prompt: str | None  # a fingerprint
    reader: ModelPart | None
    reader_prompt: str  # a fingerprint
    embedder: ModelPart | None
    space: SpacePart | None
    format: FormatPart
    schema: recipes.SchemaIdentity | None
    chunking: ChunkingPart
    retrieval: RetrievalPart
    scope: ScopePart
    limits: NumbersByName
    metrics: NumbersByName  # the bounds of the store's own gates


class InventoryView(Inventory):
    """An inventory as users see it."""

    fingerprint: str


def describe(store: Store, space: Space | None, *, as_adopted: bool = False) -> Inventory:
    """Return the inventory of a store. `space` is its embedding space, if that was measured.

    With `as_adopted`, it is that of the store's own items outside, which something else wrote.
    """
    recipe = recipes.recipe(store)
    inventory = Inventory(
        writer=None,
        writer_prompt=recipe.get("prompt"),
        reader=None,
        reader_prompt=recipes.fingerprint(prompt_file("reader")),
        embedder=None,
        space=describe_space(space),
        format=FormatPart(kind=store.kind, max_bytes=None),
        schema=recipe.get("schema"),
        chunking=ChunkingPart(
            builders=recipes.BUILDERS_VERSION,
            chunk_tokens=0 if store.options.pipeline else store.spec.chunk_tokens,
            segment_events=segments.MAX_EVENTS,
        ),
        retrieval=RetrievalPart(
            mode=search.default_mode(store),
            ranking=ranking.VERSION,
            hits=measures.TOP,
            context_tokens=answering.CONTEXT_TOKENS,
        ),
        scope=ScopePart(subject=store.row.subject.hex() or None, retention=store.options.retention),
        limits=asdict(store.limits),
        metrics=store.options.model_dump(include=_METRIC_OPTIONS),
    )
    if store.kind == "embeddings":
        inventory["embedder"] = _describe_model(store.spec)
    elif store.options.pipeline:
        inventory["writer"] = _describe_pipeline(store, recipe)
    else:
        inventory["writer"] = _describe_model(store.spec)

    if store.item_embedder:
        inventory["embedder"] = _describe_model(store.item_embedder)

    if as_adopted:
        inventory["writer"] = ModelPart(name="adopted", model=store.row.adopted, revision=None, fingerprint="adopted")
        inventory["writer_prompt"] = None
    if store.kind == "notes":
        inventory["format"]["max_bytes"] = store.max_bytes
    if store.reader:
        inventory["reader"] = _describe_model(store.reader)
    return inventory


def describe_space(space: Space | None) -> SpacePart | None:
    """Return a space as an inventory has it."""
    if space is None:
        return None
    return cast(SpacePart, asdict(space))


def measure_space(store: Store, options: Mapping[str, str], budget: Budget) -> Space | None:
    """Return the space that a side's embedder gives now, or None if it has none or its options do not name one."""
    embedder = store.embedder
    if embedder is None or "embedder" not in options:
        return None
    return workers.run_one(lambda: spaces.measure(catalogue.embedder(embedder), budget), budget)


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """Return the names of the parts in which two inventories differ."""
    return [name for name in first if not _is_same_part(name, first[name], second.get(name))]


def view(inventory: Inventory) -> InventoryView:
    """Return the inventory with its fingerprint, and without the vectors that identify its space."""
    shown: InventoryView = {**inventory, "fingerprint": recipes.fingerprint(inventory)}
    if shown["space"]:
        space = shown["space"].copy()
        space.pop("probes", None)
        shown["space"] = space
    return shown


def _describe_model(spec: ModelSpec) -> ModelPart:
    fingerprint = recipes.fingerprint([spec.identity(), spec.url])
    return ModelPart(name=spec.name, model=spec.model, revision=spec.revision, fingerprint=fingerprint)


def _describe_pipeline(store: Store, recipe: recipes.Recipe) -> ModelPart:
    code = recipe["pipeline"]
    fingerprint = recipes.fingerprint([recipe, [spec.url for spec in store.makers]])
    return ModelPart(name=store.model_name, model=code["entry"], revision=code["source"], fingerprint=fingerprint)


def _is_same_part(name: str, first: Any, second: Any) -> bool:
    if name == "space" and first and second:
        return Space(**first).same_as(Space(**second))
    return bool(first == second)
