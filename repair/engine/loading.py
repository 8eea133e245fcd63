"""Load a store's model and builder, and check that an embedder stays in one space."""

from collections.abc import Sequence
from typing import NamedTuple

from sourcekeep.errors import MissingExtra, Stopped
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.repair.builders import embeddings
from sourcekeep.repair.builders.item_vectors import ItemEmbedder
from sourcekeep.repair.builders.protocol import Builder
from sourcekeep.repair.engine.dividing import Divider
from sourcekeep.repair.engine.subject_dividing import SubjectDivider
from sourcekeep.repair.engine.vector_dividing import VectorDivider, WithVectors
from sourcekeep.repair.models import catalogue, spaces, workers
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.protocols import ModelFailure
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.models.specs import EXTRACTIVE
from sourcekeep.repair.pipelines.replaying import Replayer
from sourcekeep.repair.pipelines.specs import PipelineSpec
from sourcekeep.repair.stores import item_spaces
from sourcekeep.repair.stores.item_spaces import ItemSpace
from sourcekeep.repair.stores.stores import Store

# Whatever makes a store's items. A pipeline is started only for a build.
Maker = Builder | WithVectors | PipelineSpec


class Loaded(NamedTuple):
    """A builder that is ready for work."""

    builder: Maker
    space: Space | None = None  # of an index's embedder, if it was measured


def load_builder(store: Store, budget: Budget, *, measure_space: bool = True) -> Loaded:
    """Load the store's model within the time limit. Measuring an embedder's space takes one call to it."""
    return workers.run_one(lambda: _load(store, budget, measure_space), budget)


def divider_for(store: Store, maker: Maker, reusable: Sequence[Generation], budget: Budget) -> Divider | SubjectDivider:
    """Return what divides the store's work: by subject for a pipeline, and otherwise by segment."""
    if isinstance(maker, PipelineSpec):
        return SubjectDivider(store, Replayer(maker, store.makers, budget), reusable)
    if not isinstance(maker, WithVectors):
        return Divider(store, maker, reusable, budget)
    if maker.embedder is None:
        return Divider(store, maker.builder, reusable, budget)
    return VectorDivider(store, maker, maker.embedder, reusable, budget)


def item_space(maker: Maker, earlier: Sequence[Generation]) -> ItemSpace | None:
    """Return the space of the notes or facts that the maker builds on the earlier generations, if they have vectors."""
    if not isinstance(maker, WithVectors):
        return None
    return maker.item_space(earlier)


def must_embed_again(maker: Maker, generation: Generation | None) -> bool:
    """Return whether the maker has vectors to give to notes or facts that the generation holds already."""
    return isinstance(maker, WithVectors) and maker.must_embed_again(generation)


def embeds_alike(maker: Maker, staged: Generation) -> bool:
    """Return False if a staged generation's notes or facts are to have vectors that this maker cannot give them."""
    wanted = item_spaces.of(staged)
    if wanted is None or not wanted.complete:
        return True
    return isinstance(maker, WithVectors) and maker.adds_to(staged)


def warnings(maker: Maker) -> list[str]:
    """Return the reasons for which the maker has left notes or facts without vectors."""
    if not isinstance(maker, WithVectors):
        return []
    return sorted(maker.warnings)


def check_space(store: Store, space: Space | None, budget: Budget) -> None:
    """Raise Stopped if the store's embedder no longer gives the space in which the build began.

    A server may have been given another model during the build, which would leave vectors of two spaces.
    """
    spec = store.embedder
    if space is None or spec is None or not spec.remote:
        return

    def measure() -> Space:
        return spaces.measure(catalogue.embedder(spec), budget)

    space_now = workers.run_one(measure, budget)
    if not space.same_as(space_now):
        raise Stopped("space_changed", f"The embedder went from the space {space} to {space_now} during the build.")


def _load(store: Store, budget: Budget, measure_space: bool) -> Loaded:
    if pipeline := store.pipeline:
        return Loaded(pipeline)

    if store.kind == "embeddings":
        embedder = catalogue.embedder(store.spec)
        if not measure_space:
            return Loaded(embeddings.IndexBuilder(embedder, 0, budget))
        space = spaces.measure(embedder, budget)
        return Loaded(embeddings.IndexBuilder(embedder, space.dimensions, budget), space)

    builder = _load_writer(store, budget)
    if store.embedder is None:
        return Loaded(builder)
    try:
        embedder = catalogue.embedder(store.embedder)
        measured = spaces.measure(embedder, budget) if measure_space else None
    except (ModelFailure, MissingExtra) as error:
        warning = f"{error.message} New items get no vectors until a later repair, and are searched by keyword alone."
        return Loaded(WithVectors(builder, None, [warning]))
    return Loaded(WithVectors(builder, ItemEmbedder(embedder, measured, budget)))


def _load_writer(store: Store, budget: Budget) -> Builder:
    from sourcekeep.repair.builders import kg, notes  # only now, to keep start-up fast

    writer = None
    if store.model_name != EXTRACTIVE:
        writer = catalogue.writer(store.spec)
    if store.kind == "kg":
        return kg.GraphBuilder(store.schema, writer, budget)
    if writer:
        return notes.ModelNotes(writer, budget)
    return notes.ExtractiveNotes()
