"""Erasure requests: an agent's word that a person asked to be forgotten, kept until the privacy role decides.

A request holds only keyed hashes. Its names are read from the labels of what it would erase, and go with them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from sqlmodel import col

from sourcekeep.errors import Conflict, NotFound, UsageError
from sourcekeep.ledger.access.audited_reads import read_content
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import guarded, tenants
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import Deletion, ErasureRequestRow
from sourcekeep.ledger.deletion.deletions import Plan, finished_receipts
from sourcekeep.ledger.deletion.erasure import refuse_if_held_in_sinks
from sourcekeep.ledger.histories import events, segments, spellings, tombstones
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.ledger.histories.selection import Selector
from sourcekeep.ledger.keys.sealing import new_id
from sourcekeep.results import ErasureRequest, Receipt

DECLINED = "declined"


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
    also: Callable[[Transaction, ErasureRequestRow], None] = lambda tx, request: None,
) -> ErasureRequest:
    """Filing again with the same key adds nothing, even after a decision. The reply tells nothing of what is held.

    `also` is run on a new request, in the transaction that saves it.
    """
    keys, tenant = ledger.keys, permit.tenant
    request_id = "rq_" + keys.hash("request", tenant, subject, history or "", key or new_id("")).hex()[:20]
    with ledger.write() as tx:
        tenants.require(tx, tenant)
        request = guarded.first(tx, ErasureRequestRow, ErasureRequestRow.id == request_id)
        if request is None:
            request = ErasureRequestRow(
                id=request_id,
                tenant=tenant,
                subject=keys.subject(tenant, subject),
                name=keys.name(tenant, history) if history else b"",
                history=keys.history(tenant, subject, history) if history else b"",
                folded=keys.folded(tenant, subject),
                principal=permit.principal.id,
                created=tx.now,
                closed=0.0,
                outcome="",
            )
            also(tx, request)
            guarded.save(tx, request)
            tx.record(permit, "erasure.request", request=request_id, subject=request.subject.hex())
        return replace(_bare_view(tx, request), subject=subject, history=history)


def still_open(tx: Transaction, tenant: str) -> list[ErasureRequestRow]:
    return _rows(tx, tenant, ErasureRequestRow.closed == 0)


def list_requests(
    ledger: Ledger,
    permit: Permit,
    subject: str | None = None,
    *,
    closed: bool = False,
    after: int = -1,
    limit: int | None = None,
) -> RequestPage:
    """Oldest first. A cursor counts closed requests too, so that deciding some between pages skips none."""

    def read(tx: Transaction) -> RequestPage:
        where = [ErasureRequestRow.subject == ledger.keys.subject(permit.tenant, subject)] if subject else []
        found = enumerate(_rows(tx, permit.tenant, *where))
        wanted = [(at, request) for at, request in found if at > after and (closed or not request.closed)]
        page = wanted[:limit]
        cursor = str(page[-1][0]) if len(page) < len(wanted) else None
        return RequestPage([view(tx, request, subject) for _, request in page], cursor)

    def reached(tx: Transaction) -> list[str]:
        return sorted({request.subject.hex() for request in _rows(tx, permit.tenant) if closed or not request.closed})

    return read_content(ledger, permit, subject, read, reached=None if subject else reached)


def find_open(tx: Transaction, tenant: str, request_id: str) -> ErasureRequestRow:
    found = _rows(tx, tenant, ErasureRequestRow.id == request_id)
    if not found:
        raise NotFound("There is no erasure request with that id.", "sourcekeep erasure-request list")
    if found[0].closed:
        outcome = DECLINED if found[0].outcome == DECLINED else f"carried out (receipt {found[0].outcome})"
        raise Conflict(f"That request was {outcome} already.", "to erase anew: sourcekeep erase --subject NAME")
    return found[0]


def decline(ledger: Ledger, permit: Permit, request_id: str) -> ErasureRequest:
    with ledger.write() as tx:
        return view(tx, close(tx, permit, request_id, DECLINED))


def close(tx: Transaction, permit: Permit, request_id: str, outcome: str) -> ErasureRequestRow:
    request = find_open(tx, permit.tenant, request_id)
    request.closed, request.outcome = tx.now, outcome
    guarded.save(tx, request)
    action, details = ("erasure.decline", {}) if outcome == DECLINED else ("erasure.carry_out", {"receipt": outcome})
    tx.record(permit, action, request=request.id, subject=request.subject.hex(), **details)
    return request


def selector_of(tx: Transaction, request: ErasureRequestRow, subject: str | None) -> Selector | None:
    """What to erase; None if nothing is held and the names are unknown."""
    if subject is not None and tx.ledger.keys.subject(request.tenant, subject) != request.subject:
        raise UsageError("That request is about another subject.", "sourcekeep erasure-request list --subject NAME")
    named = view(tx, request, subject)
    if named.subject and (named.history or not request.name):
        return Selector(named.subject, named.history)
    if held(tx, request):
        raise Conflict(
            "Data is held about this request's subject, but no label gives the name: it is in histories of others.",
            "erase that history under its own subject, then carry this out"
            if request.name
            else "name them with --subject",
        )
    return None


def similar_subjects(tx: Transaction, request: ErasureRequestRow) -> list[str]:
    return spellings.similar(tx, request.tenant, request.subject, request.folded, request.name)


def erase_nothing(ledger: Ledger, permit: Permit, request: ErasureRequestRow, *, exact: bool) -> Receipt:
    """For a request about which nothing is held: a receipt, and tombstones for what may yet arrive from a spool."""
    with ledger.write() as tx:
        tombstones.leave(tx, [request.history or request.subject])
        plan = Plan.start(tx, request.tenant)
        plan.similar_subjects = [] if exact else similar_subjects(tx, request)
        refuse_if_held_in_sinks(plan, {request.subject})
        receipt_id = plan.commit(permit, "erasure", request.subject.hex(), selector=_scope(request))
    return finished_receipts(ledger, request.tenant, [receipt_id])[0]


def view(tx: Transaction, request: ErasureRequestRow, subject: str | None = None) -> ErasureRequest:
    found = held(tx, request)
    own = (segment for segment in found if segment.subject == request.subject)
    label = next((label for segment in own for label in events.labels(tx, [segment]).values()), None)
    return replace(
        _bare_view(tx, request),
        subject=label.subject if label else subject,
        history=label.history if label and request.name else None,
        events=sum(segment.stored.bit_count() for segment in found),
    )


def _bare_view(tx: Transaction, request: ErasureRequestRow) -> ErasureRequest:
    deletion = guarded.first(tx, Deletion, Deletion.id == request.outcome) if request.closed else None
    state = _state(tx, deletion) if deletion else DECLINED if request.outcome == DECLINED else "open"
    times = iso_second(request.created), iso_second(request.closed) if request.closed else None
    receipt = deletion.id if deletion else None
    return ErasureRequest(request.id, None, None, _scope(request), state, 0, request.principal, *times, receipt)


def _state(tx: Transaction, deletion: Deletion) -> str:
    """What was deferred has since been erased, if at all, under other receipts."""
    deferred = segments.by_id(tx, deletion.segments["deferred"])
    later = guarded.rows(tx, Deletion, col(Deletion.id).in_({segment.deletion for segment in deferred}))
    if any(each.receipt.get("status", "incomplete") == "incomplete" for each in (deletion, *later)):
        return "incomplete"
    return "deferred" if any(segment.awaits_erasure for segment in deferred) else "erased"


def _scope(request: ErasureRequestRow) -> str:
    return "history" if request.name else "subject"


def held(tx: Transaction, request: ErasureRequestRow) -> list[Segment]:
    """A history that is named is the subject's own or, if they have none of that name, one that is about them."""
    found = [s for s in segments.about(tx, request.tenant, request.subject) if s.kept and request.name in (b"", s.name)]
    own = [segment for segment in found if segment.subject == request.subject]
    return own if request.name and own else found


def _rows(tx: Transaction, tenant: str, *where: Any) -> list[ErasureRequestRow]:
    found = guarded.rows(tx, ErasureRequestRow, col(ErasureRequestRow.tenant) == tenant, *where)
    return sorted(found, key=lambda request: (request.created, request.id))
