"""Operations on sinks: the places outside the ledger that stores are published to."""

from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.repair.engine.watch import Watch
from sourcekeep.repair.sinks import file_changes, publishing, restoring, sink_list
from sourcekeep.repair.sinks.publishing import Published
from sourcekeep.repair.sinks.restoring import Restored
from sourcekeep.repair.sinks.sink_list import SinkRemoved, SinkView


@operation("sinks.manage")
def publish(
    call: Permitted, store: str, sink: str, watch: Watch | None = None, *, new_space: bool = False
) -> Published:
    """Copy the active generation to a sink. `new_space` lets a pgvector table change its embedding space."""
    return publishing.publish(call.runtime, call.permit, store, sink, watch, new_space=new_space)


@operation("sinks.manage")
def list_destinations(call: Permitted, store: str) -> list[str]:
    """Return the names of the tenant's sinks in the settings. Policy is asked again when `store` is written to one."""
    return sorted(name for name, spec in call.runtime.sinks.items() if spec.tenant == call.tenant)


@operation("sinks.manage")
def hash_for_restore(call: Permitted, store: str, subject: str | None) -> str | None:
    """Return the keyed hash by which `restore_copy` takes a subject. A job's order is stored, so it holds no name."""
    return call.ledger.hash_subject(call.permit, subject)


@operation("sinks.manage")
def restore_copy(
    call: Permitted, store: str, sink: str, subject_hash: str | None = None, watch: Watch | None = None
) -> Restored:
    """Write an adopted store's copy to a sink, with the same ids, text, metadata and dates."""
    subject = bytes.fromhex(subject_hash) if subject_hash else None
    return restoring.restore(call.runtime, call.permit, store, sink, subject, watch)


@operation("stores.read")
def list_sinks(call: Permitted) -> list[SinkView]:
    """Return the sinks of the stores that the caller may see, and whether each has followed every deletion."""
    views = sink_list.list_sinks(call.ledger, call.permit)
    return [view for view in views if call.may_use_store("stores.read", view.store)]


@operation("sinks.manage")
def remove_sink(call: Permitted, name: str, *, abandon: bool = False) -> SinkRemoved:
    """Take out of a sink all that was published to it. With `abandon`, give it up as it is."""
    for view in sink_list.list_sinks(call.ledger, call.permit):
        if view.name == name:
            call.authorize("sinks.manage", store=view.store)
            if view.store and view.generation and not abandon:
                file_changes.take_before_removal(call.runtime, call.permit, view.store, name)
    return sink_list.remove(call.ledger, call.permit, name, abandon=abandon)
