"""Carry out an erasure request, as the ordinary erasure."""

from contextlib import suppress

from sourcekeep.api.operations import governance
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import Conflict, Denied, PolicyUnavailable
from sourcekeep.ledger.base import outages
from sourcekeep.ledger.core.ledger import Caller
from sourcekeep.ledger.deletion import erasure_requests

_NOTHING_HELD = "0"  # the confirmation of such a preview, which no erasure of anything matches


def carry_out(
    service: Service,
    caller: Caller,
    request_id: str,
    subject: str | None = None,
    *,
    defer: bool = False,
    exact: bool = False,
    dry_run: bool = False,
    confirmation: str | None = None,
) -> governance.Erasure:
    """The request is closed last, so that it is never falsely done.

    It stays open after a crash, and while data is held under another spelling of its subject.
    """
    ledger = service.ledger
    ledger.authorize(caller, "erasure.review", subject)
    with ledger.locks.hold("requests"):  # not the ledger's lock: sinks can be slow
        with ledger.read() as tx:
            request = erasure_requests.find_open(tx, caller.tenant, request_id)
            selector = erasure_requests.selector_of(tx, request, subject)
            similar = [] if exact or selector else erasure_requests.similar_subjects(tx, request)
        if selector:
            report = governance.erase(
                service, caller, selector, defer=defer, exact=exact, dry_run=dry_run, confirmation=confirmation
            )
        else:
            ledger.authorize(caller, "erase", subject)
            report = governance.Erasure(dry_run=True, similar_subjects=similar, confirmation=_NOTHING_HELD)
            if not dry_run:
                report = report.done(ledger, erasure_requests.erase_nothing(ledger, caller, request, exact=exact))
        if report.receipt and not report.similar_subjects:
            with outages.after(outages.of_deletions([report.receipt["id"]])), ledger.write() as tx:
                erasure_requests.close(tx, caller, request_id, report.receipt["id"])
    return report


def carry_out_if_allowed(service: Service, caller: Caller, request_id: str, subject: str) -> None:
    """A request that the caller may not decide stays open. One that a hold blocks is deferred."""
    try:
        with suppress(Conflict):  # it was decided when it was first sent
            carry_out(service, caller, request_id, subject, defer=True)
    except Denied as denial:
        if isinstance(denial, PolicyUnavailable):
            raise
