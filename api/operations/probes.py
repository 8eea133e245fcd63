"""The operation that gives a store the user's own probes."""

from collections.abc import Sequence

from sourcekeep.api.operations.calls import Call, Permitted, operation
from sourcekeep.repair.quality import probes
from sourcekeep.repair.quality.probes import Probe, ProbesAdded

PlacedProbes = Sequence[tuple[str, Probe]]  # each with its place in a file or a request, for messages


@operation("stores.manage")
def add_probes(call: Permitted, store: str, given: PlacedProbes, *, replace: bool = False) -> ProbesAdded:
    """Seal probes into a store, for its drills. With `replace`, drop those that it has."""
    authorize_guesses(call, store, given)
    return probes.add(call.runtime, call.permit, store, given, replace=replace)


def authorize_guesses(call: Call, store: str, given: PlacedProbes) -> None:
    """Let only a caller who may read the events supply probes.

    Whether a probe is kept, and how it scores, tells whether its answer is in the subject's events.
    """
    subjects = {probe.subject for _, probe in given}
    if not subjects:
        return
    only_subject = subjects.pop() if len(subjects) == 1 else None
    call.authorize("events.read", each_class=True, subject=only_subject, store=store)
