"""Erasure requests: an agent's word that a person asked to be forgotten, kept until the privacy role decides.

This module files, lists and closes them. request_targets.py works out what one would erase.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from sourcekeep.errors import Conflict, NotFound
from sourcekeep.ledger.access.audited_reads import read_content
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import guarded, tenants
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import Deletion, ErasureRequestRow
from sourcekeep.ledger.deletion import deferred_receipts, request_targets, signing
from sourcekeep.ledger.deletion.plans import Plan
from sourcekeep.ledger.histories import links
from sourcekeep.ledger.keys.sealing import new_id
from sourcekeep.results import ErasureRequest

_DECLINED = "declined"  # the outcome of such a request; that of any other is the id of a receipt
_ID_DIGITS = 20
_DAY = 86400


@dataclass(frozen=True)
class RequestPage:
    requests: list[ErasureRequest]
    next_cursor: str | None


def file(
    ledger: Ledger,
    permit: Permit,
    subject: str,
    history: str | None,
    key: str | None = None,
    *,
    before_saving: Callable[[Transaction, ErasureRequestRow], None] | None = None,
) -> ErasureRequest:
    """Request the erasure of one of a subject's histories or, with None, of the subject.

    Filing again with the same `key` adds nothing, even after a decision. The reply tells nothing of what is kept.
    `before_saving` is run on a new request, in the transaction that saves it.
    """
    digest = ledger.keys.hash("request", permit.tenant, subject, history or "", key or new_id(""))
    request_id = "rq_" + digest.hex()[:_ID_DIGITS]
    with ledger.write() as tx:
        tenants.require(tx, permit.tenant)
        request = guarded.first(tx, ErasureRequestRow, ErasureRequestRow.id == request_id)
        if request is None:
            request = _new_request(tx, permit, request_id, subject, history)
            if before_saving:
                before_saving(tx, request)
            guarded.save(tx, request)
            tx.record(permit, "erasure.request", request=request_id, subject=request.subject.hex())
        return replace(_view_without_data(tx, request), subject=subject, history=history)


def list_requests(
    ledger: Ledger,
    permit: Permit,
    subject: str | None = None,
    *,
    closed: bool = False,
    after: int = -1,
    limit: int | None = None,
) -> RequestPage:
    """Return a page of the open requests, oldest first. `closed` adds those that were decided.

    A cursor counts closed requests too, so that deciding some between two pages skips none.
    """
    conditions = []
    if subject:
        conditions.append(ErasureRequestRow.subject == ledger.keys.subject(permit.tenant, subject))

    def is_listed(request: ErasureRequestRow) -> bool:
        return closed or not request.closed

    def read_page(tx: Transaction) -> RequestPage:
        requests = _load(tx, permit.tenant, *conditions)
        remaining = [index for index, request in enumerate(requests) if index > after and is_listed(request)]
        page = remaining[:limit]
        next_cursor = None
        if len(page) < len(remaining):
            next_cursor = str(page[-1])
        return RequestPage([_view(tx, requests[index], subject) for index in page], next_cursor)

    def subjects_reached(tx: Transaction) -> list[str]:
        requests = filter(is_listed, _load(tx, permit.tenant))
        return sorted({request.subject.hex() for request in requests})

    if subject:
        return read_content(ledger, permit, subject, read_page)
    return read_content(ledger, permit, subject, read_page, reached=subjects_reached)


def still_open(tx: Transaction, tenant: str) -> list[ErasureRequestRow]:
    """Return the requests that await a decision, oldest first."""
    return _load(tx, tenant, ErasureRequestRow.closed == 0)


def due_time(tx: Transaction, request: ErasureRequestRow) -> float:
    """Return the time by which the settings say that a request must be decided."""
    return request.created + tx.ledger.config.request_due


def is_overdue(tx: Transaction, request: ErasureRequestRow) -> bool:
    """Return whether a request is still open although it is past due."""
    return not request.closed and tx.now > due_time(tx, request)


def find_open(tx: Transaction, tenant: str, request_id: str) -> ErasureRequestRow:
    """Return a request. Raise NotFound if there is none, and Conflict if it has been decided."""
    request = guarded.first(
        tx, ErasureRequestRow, ErasureRequestRow.tenant == tenant, ErasureRequestRow.id == request_id
    )
    if request is None:
        raise NotFound("There is no erasure request with that id.", "sourcekeep erasure-request list")
    if not request.closed:
        return request
    outcome = request.outcome
    if outcome != _DECLINED:
        outcome = f"carried out (receipt {outcome})"
    raise Conflict(f"That request was {outcome} already.", "to erase anew: sourcekeep erase --subject NAME")


def needs_review(ledger: Ledger, tenant: str, request_id: str) -> bool:
    """Return whether an open request is for a subject to whom others are linked, or for another person's history."""
    with ledger.read() as tx:
        request = find_open(tx, tenant, request_id)
        if not request.name:
            return bool(links.linked_to(tx, request.subject))
        return any(segment.subject != request.subject for segment in request_targets.kept_segments(tx, request))


def decline(ledger: Ledger, permit: Permit, request_id: str) -> ErasureRequest:
    """Close an open request without erasing anything."""
    with ledger.write() as tx:
        request = _close(tx, permit.tenant, request_id, _DECLINED)
        tx.record(permit, "erasure.decline", request=request.id, subject=request.subject.hex())
        return _view(tx, request)


def close_as_carried_out(ledger: Ledger, permit: Permit, request_id: str, receipt_id: str) -> None:
    """Close a request with the receipt of the erasure that was done for it, unless it has been decided by now."""
    with ledger.write() as tx:
        for request in _load(tx, permit.tenant, ErasureRequestRow.id == request_id, ErasureRequestRow.closed == 0):
            close_with_receipt(tx, permit, request, receipt_id)


def met_by(plans: list[Plan]) -> list[list[ErasureRequestRow]]:
    """Return, for each of these erasures, the open requests that it meets in full. None is given to two."""
    unmet = still_open(plans[0].tx, plans[0].tenant)
    met = []
    for plan in plans:
        met.append([request for request in unmet if request_targets.is_met_by(request, plan)])
        unmet = [request for request in unmet if request not in met[-1]]
    return met


def close_with_receipt(tx: Transaction, permit: Permit, request: ErasureRequestRow, receipt_id: str) -> None:
    """Close an open request. Its state then follows the receipt, so it shows as erased only once that is complete."""
    _close(tx, request.tenant, request.id, receipt_id)
    tx.record(permit, "erasure.carry_out", request=request.id, subject=request.subject.hex(), receipt=receipt_id)


def close_all(tx: Transaction, tenant: str, receipt_id: str) -> None:
    """Close the tenant's open requests with the receipt of an erasure that takes in everything."""
    for request in still_open(tx, tenant):
        _close(tx, tenant, request.id, receipt_id)


def _new_request(
    tx: Transaction, permit: Permit, request_id: str, subject: str, history: str | None
) -> ErasureRequestRow:
    keys = tx.ledger.keys
    tenant = permit.tenant
    request = ErasureRequestRow(
        id=request_id,
        tenant=tenant,
        subject=keys.subject(tenant, subject),
        name=b"",
        history=b"",
        folded=keys.folded(tenant, subject),
        principal=permit.principal.id,
        created=tx.now,
        closed=0.0,
        outcome="",
    )
    if history:
        request.name = keys.name(tenant, history)
        request.history = keys.history(tenant, subject, history)
    return request


def _close(tx: Transaction, tenant: str, request_id: str, outcome: str) -> ErasureRequestRow:
    request = find_open(tx, tenant, request_id)
    request.closed = tx.now
    request.outcome = outcome
    guarded.save(tx, request)
    return request


def _view(tx: Transaction, request: ErasureRequestRow, subject: str | None = None) -> ErasureRequest:
    """Describe a request with its names and its size. `subject` is shown if no label gives the name."""
    kept = request_targets.kept_segments(tx, request)
    names = request_targets.read_names(tx, request, kept)
    return replace(
        _view_without_data(tx, request),
        subject=names.subject or subject or request_targets.name_elsewhere(tx, request, kept),
        history=names.history,
        events=sum(segment.stored.bit_count() for segment in kept),
    )


def _view_without_data(tx: Transaction, request: ErasureRequestRow) -> ErasureRequest:
    """Describe a request as whoever filed it may see it, with no word of what the ledger keeps."""
    waited = (request.closed or tx.now) - request.created
    view = ErasureRequest(
        id=request.id,
        subject=None,
        history=None,
        scope=request_targets.scope(request),
        state="open",
        events=0,
        principal=request.principal,
        created=iso_second(request.created),
        age_days=max(0, int(waited // _DAY)),
        due=iso_second(due_time(tx, request)),
        overdue=is_overdue(tx, request),
        closed=None,
        receipt=None,
    )
    if not request.closed:
        return view
    view = replace(view, closed=iso_second(request.closed))
    if request.outcome == _DECLINED:
        return replace(view, state=_DECLINED)
    deletion = guarded.first(tx, Deletion, Deletion.id == request.outcome)
    if deletion is None:
        return view
    return replace(view, state=_state_of_erasure(tx, deletion), receipt=deletion.id)


def _state_of_erasure(tx: Transaction, deletion: Deletion) -> str:
    """What an erasure deferred has since been erased, if at all, under other receipts. So those count too."""
    if not signing.is_finished(deletion):
        return "incomplete"

    status = "complete"
    if deferred_receipts.may_move_on(deletion):
        status = deferred_receipts.progress_of(tx, deletion).status
    return "erased" if status == "complete" else status


def _load(tx: Transaction, tenant: str, *where: Any) -> list[ErasureRequestRow]:
    requests = guarded.rows(tx, ErasureRequestRow, ErasureRequestRow.tenant == tenant, *where)
    return sorted(requests, key=lambda request: (request.created, request.id))
