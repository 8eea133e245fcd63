"""The operation that exports all that is held about one person."""

from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.repair.operations import exports
from sourcekeep.repair.operations.exports import SubjectExport
from sourcekeep.repair.stores import stores


@operation("export", each_class=True)
def export_subject(call: Permitted, subject: str, *, include_others: bool = False) -> SubjectExport:
    """Return a subject's events, items and probes. `include_others` adds histories that are also about them."""
    if include_others:
        call.authorize("export", each_class=True)  # It names no subject, since it reads the data of several.
    with call.ledger.read() as tx:
        store_names = stores.list_names(tx, call.tenant)
    for name in store_names:  # An export is whole or refused, so that no store is left out in silence.
        call.authorize("export", each_class=True, subject=subject, store=name)
    return exports.export_subject(call.runtime, call.permit, subject, include_others=include_others)
