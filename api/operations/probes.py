"""Operations that give a store the user's own probes, and name their tags."""

from sourcekeep.api.operations.calls import Call, Permitted, operation
from sourcekeep.repair.quality import stored_probes
from sourcekeep.repair.quality.stored_probes import GivenProbes
from sourcekeep.results import ProbesAdded, Tag


@operation("stores.manage")
def add_probes(call: Permitted, store: str, given: GivenProbes, *, replace: bool = False) -> ProbesAdded:
    """Seal probes into a store, for its drills. With `replace`, drop those that it has."""
    authorize_guesses(call, store, given)
    return stored_probes.add(call.runtime, call.permit, store, given, replace=replace)


@operation("events.read", each_class=True)
def list_tags(call: Permitted, store: str) -> list[Tag]:
    """Return the name of each tag that the store's reports give by its id. A name is content, as its probes are."""
    return stored_probes.list_tags(call.runtime, call.permit, store)


def authorize_guesses(call: Call, store: str, given: GivenProbes) -> None:
    """Let only a caller who may read the events supply probes.

    Whether a probe is kept, and how it scores, tells whether its answer is in the subject's events.
    """
    subjects = {probe.subject for _, probe in given}
    if not subjects:
        return
    only_subject = subjects.pop() if len(subjects) == 1 else None
    call.authorize("events.read", each_class=True, subject=only_subject, store=store)
