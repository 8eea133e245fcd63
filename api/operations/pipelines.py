"""The operation that says what a store's pipeline runs."""

from dataclasses import dataclass

from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.repair.stores import stores


@dataclass(frozen=True)
class PipelineView:
    """A pipeline as the settings describe it, without its paths and its environment."""

    name: str
    entry: str | None = None  # None if it has left the settings
    models: tuple[str, ...] = ()
    check: str | None = None


@operation("stores.read")
def show_pipeline(call: Permitted, store: str) -> PipelineView | None:
    """Return the pipeline that builds a store, or None if none does."""
    with call.ledger.read() as tx:
        name = stores.find(call.runtime, tx, call.tenant, store).options.pipeline
    if not name:
        return None
    spec = call.runtime.pipelines.get(name)
    if spec is None:
        return PipelineView(name)
    return PipelineView(name, spec.entry, spec.models, spec.check)
