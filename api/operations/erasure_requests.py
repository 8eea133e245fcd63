"""Operations on erasure requests, which agents file and the privacy role decides."""

from sourcekeep.api.operations import erasures
from sourcekeep.api.operations.calls import Call, Permitted, operation
from sourcekeep.errors import Conflict, Denied, PolicyUnavailable
from sourcekeep.ledger.base import outages
from sourcekeep.ledger.core import gate
from sourcekeep.ledger.deletion import erasure_requests, other_people, request_targets, unnamed_erasure
from sourcekeep.ledger.deletion.erasure_requests import RequestPage
from sourcekeep.policy.decisions import Topic
from sourcekeep.results import Erasure, ErasureRequest


@operation("erasure.request")
def file_request(call: Permitted, subject: str, history: str | None = None, key: str | None = None) -> ErasureRequest:
    """Ask the privacy role to erase. Filing again with the same `key` adds nothing."""
    return erasure_requests.file(call.ledger, call.permit, subject, history, key)


@operation("erasure.review")
def list_requests(
    call: Permitted, subject: str | None = None, *, closed: bool = False, after: int = -1, limit: int | None = None
) -> RequestPage:
    """Return one page of the open requests, oldest first. `closed` adds those that were decided."""
    return erasure_requests.list_requests(call.ledger, call.permit, subject, closed=closed, after=after, limit=limit)


@operation("erasure.review")
def decline_request(call: Permitted, request_id: str) -> ErasureRequest:
    """Close a request, and erase nothing."""
    return erasure_requests.decline(call.ledger, call.permit, request_id)


@operation("erasure.review")
def carry_out_request(
    call: Permitted,
    request_id: str,
    subject: str | None = None,
    *,
    defer: bool = False,
    exact: bool = False,
    dry_run: bool = False,
    confirmation: str | None = None,
) -> Erasure:
    """Erase what a request names, as an ordinary erasure does, and close the request.

    It stays open while data is held under another spelling of its subject. An erasure closes by itself each request
    that it meets, so the last step here is for one whose history has nothing left to erase.
    """
    ledger = call.ledger
    with ledger.locks.hold("requests"):  # not the ledger's lock: sinks can be slow
        with ledger.read() as tx:
            request = erasure_requests.find_open(tx, call.tenant, request_id)
            selector = request_targets.selector_of(tx, request, subject)

        if selector:
            report = erasures.erase(
                call,
                selector.subject,
                selector.history,
                defer=defer,
                exact=exact,
                dry_run=dry_run,
                confirmation=confirmation,
            )
        else:
            report = _erase_unnamed(
                call, request_id, defer=defer, exact=exact, dry_run=dry_run, confirmation=confirmation
            )

        if report.receipt and not report.similar_subjects and not report.links_left:
            receipt_id = report.receipt["id"]
            with outages.after_commit(outages.effect_of_deletions([receipt_id])):
                erasure_requests.close_as_carried_out(ledger, call.permit, request_id, receipt_id)
    return report


def carry_out_if_allowed(call: Call, request_id: str, subject: str) -> None:
    """Carry a request out at once. It stays open if the caller may not decide it, and is deferred if it is held.

    It also stays open if it would follow a link or name another person's history, since nobody has looked at that.
    """
    try:
        if erasure_requests.needs_review(call.ledger, call.tenant, request_id):
            return
        carry_out_request(call, request_id, subject, defer=True)
    except Conflict:
        return  # it was decided when it was first sent
    except PolicyUnavailable:
        raise  # an outage is no refusal, so the sender must try again
    except Denied:
        return


def _erase_unnamed(
    call: Permitted, request_id: str, *, defer: bool, exact: bool, dry_run: bool, confirmation: str | None
) -> Erasure:
    """Do as erasures.erase does, for a request whose names are not on record."""

    with call.ledger.read() as tx:
        request = erasure_requests.find_open(tx, call.tenant, request_id)
        person = request_targets.person_of(tx, request)
    topics = [Topic(subject=subject.hex(), history=request.name.hex() or None) for subject in person]
    permits = [gate.authorize_each_class(call.ledger, call.caller, "erase", about) for about in topics]

    effects = erasures.prepare_effects(call.runtime, call.tenant, order=None, dry_run=dry_run)
    report = unnamed_erasure.erase(
        call.ledger,
        permits[0],
        request,
        effects,
        defer=defer,
        exact=exact,
        dry_run=dry_run,
        confirmation=confirmation,
    )
    return other_people.as_shown_to(call.ledger, call.permit, report)
