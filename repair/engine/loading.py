"""Load a store's model and builder, and check that an embedder stays in one space."""

from collections.abc import Sequence
from typing import NamedTuple

from sourcekeep.errors import Stopped
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.repair.builders.protocol import Builder
from sourcekeep.repair.engine.dividing import Divider
from sourcekeep.repair.engine.subject_dividing import SubjectDivider
from sourcekeep.repair.models import catalogue, spaces, workers
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.models.specs import EXTRACTIVE
from sourcekeep.repair.pipelines.replaying import Replayer
from sourcekeep.repair.pipelines.specs import PipelineSpec
from sourcekeep.repair.stores.stores import Store

Maker = Builder | PipelineSpec  # whatever makes a store's items; a pipeline is started only for a build


class Loaded(NamedTuple):
    """A builder that is ready for work."""

    builder: Maker
    space: Space | None = None  # of an embedder, if it was measured


def load_builder(store: Store, budget: Budget, *, measure_space: bool = True) -> Loaded:
    """Load the store's model within the time limit. Measuring an embedder's space takes one call to it."""
    return workers.run_one(lambda: _load(store, budget, measure_space), budget)


def divider_for(store: Store, maker: Maker, reusable: Sequence[Generation], budget: Budget) -> Divider | SubjectDivider:
    """Return what divides the store's work: by subject for a pipeline, and otherwise by segment."""
    if isinstance(maker, PipelineSpec):
        return SubjectDivider(store, Replayer(maker, store.makers, budget), reusable)
    return Divider(store, maker, reusable, budget)


def check_space(store: Store, space: Space | None, budget: Budget) -> None:
    """Raise Stopped if the store's embedder no longer gives the space in which the build began.

    A server may have been given another model during the build, which would leave vectors of two spaces.
    """
    if space is None or not store.spec.remote:
        return

    def measure() -> Space:
        return spaces.measure(catalogue.embedder(store.spec), budget)

    space_now = workers.run_one(measure, budget)
    if not space.same_as(space_now):
        raise Stopped("space_changed", f"The embedder went from the space {space} to {space_now} during the build.")


def _load(store: Store, budget: Budget, measure_space: bool) -> Loaded:
    from sourcekeep.repair.builders import embeddings, kg, notes  # only now, to keep start-up fast

    if pipeline := store.pipeline:
        return Loaded(pipeline)

    if store.kind == "embeddings":
        embedder = catalogue.embedder(store.spec)
        if not measure_space:
            return Loaded(embeddings.IndexBuilder(embedder, 0, budget))
        space = spaces.measure(embedder, budget)
        return Loaded(embeddings.IndexBuilder(embedder, space.dimensions, budget), space)

    writer = None
    if store.model_name != EXTRACTIVE:
        writer = catalogue.writer(store.spec)
    if store.kind == "kg":
        return Loaded(kg.GraphBuilder(store.schema, writer, budget))
    if writer:
        return Loaded(notes.ModelNotes(writer, budget))
    return Loaded(notes.ExtractiveNotes())
