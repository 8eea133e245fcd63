"""The operation that exports all that is held about one person."""

from collections.abc import Sequence
from itertools import product

from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.ledger.histories import selection
from sourcekeep.repair.operations import exports
from sourcekeep.repair.operations.exports import OthersWanted, SubjectExport
from sourcekeep.repair.stores import stores


@operation("export", each_class=True)
def export_subject(
    call: Permitted, subject: str, *, include_others: bool = False, include: Sequence[str] = ()
) -> SubjectExport:
    """Return a person's events, items and probes.

    `include` has the ids of other people's histories to add, and `include_others` adds all that are about the person.
    """
    if include_others or include:
        call.authorize("export", each_class=True)  # It names no subject, since it reads the data of several.

    selector = selection.whole_person(call.ledger, call.permit, subject)
    with call.ledger.read() as tx:
        store_names = stores.list_names(tx, call.tenant)
        person = selector.person(tx, call.tenant)
    # An export is whole or refused, so that no store is left out in silence.
    for store, name in product(store_names, person.values()):
        call.authorize("export", each_class=True, subject=name, store=store)

    wanted = OthersWanted(all=include_others, ids=frozenset(include))
    return exports.export_subject(call.runtime, call.permit, selector, wanted)
