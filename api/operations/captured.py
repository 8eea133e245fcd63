"""Take in a batch of sealed entries from a client's capture, in order, and say what became of each.

captured_entries.py says what an entry can be. captured_events.py records the events, and captured_gaps.py what was
lost. The entries that ask for an erasure or amend a history are acted on here.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from pydantic import ValidationError

from sourcekeep.api.operations import captured_events, captured_gaps, erasure_requests
from sourcekeep.api.operations.calls import Call, asks_as_it_goes
from sourcekeep.api.operations.captured_entries import Amendment, Dropped, Entry, RequestedErasure
from sourcekeep.api.operations.captured_intake import BatchReport, Intake, Opened
from sourcekeep.api.operations.json_size import ValueAllowance
from sourcekeep.capture import envelopes
from sourcekeep.errors import Conflict, Denied
from sourcekeep.ledger.access import audit, audited_reads
from sourcekeep.ledger.core import gate
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.deletion import withdrawals
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.histories.selection import Selector
from sourcekeep.ledger.ingest.ingest import Ingest
from sourcekeep.ledger.ingest.tally import MOST_SKIPS_LISTED
from sourcekeep.policy.decisions import Topic

MAX_ENTRIES = MOST_SKIPS_LISTED  # Of a longer batch, some entries could be refused without a word.


@dataclass(frozen=True)
class CaptureKey:
    """The public key that a client seals its entries to, and how much it may send at once."""

    key: str
    max_request_bytes: int
    earlier_keys: list[str]  # the newest first; entries that are sealed to them are still taken


class _Kind(NamedTuple):
    """Neighbouring entries of one kind are taken together."""

    is_event: bool
    retention: str | None


@asks_as_it_goes("events.append")
def capture_key(call: Call) -> CaptureKey:
    """Return the tenant's public key. A token that is tied to a subject is asked about that subject."""
    key, *earlier_keys = [envelopes.key_text(own.public_key()) for own in _private_keys(call)]
    limit = call.service.settings.limits.max_request_bytes
    return CaptureKey(key=key, max_request_bytes=limit, earlier_keys=earlier_keys)


@asks_as_it_goes("events.append")
def take(call: Call, sealed: list[str], key: str | None, sent: float | None) -> BatchReport:
    """Take in entries that were sealed to `key`, and sent at a time by the client's clock.

    If policy denies some entries the others are taken, and the denial that is raised carries the report.
    """
    private_keys = _private_keys(call)
    if key is not None and key not in (envelopes.key_text(own.public_key()) for own in private_keys):
        raise Conflict(
            "The entries are sealed to the key of another ledger or tenant.",
            "send them with a token of that tenant, or pin the key that 'sourcekeep capture-key' prints",
        )

    intake = Intake(call, entries=len(sealed), sent=sent)
    for kind, neighbours in groupby(_open_entries(intake, sealed, private_keys), _kind_of):
        run = list(neighbours)
        if kind.is_event:
            captured_events.record_run(intake, run, kind.retention)
        else:
            for opened in run:
                _act_on(intake, opened)
    captured_gaps.note_refusals(intake, sealed)

    if intake.denial:
        raise Denied(intake.denial.message, intake.denial.next_step, details=vars(intake.report))
    return intake.report


def _private_keys(call: Call) -> list[X25519PrivateKey]:
    """Ask the policy, and return the tenant's key and then its earlier ones, which clients may still use."""
    gate.authorize(call.ledger, call.caller, "events.append", Topic(subject=call.caller.principal.subject))
    with call.ledger.unchecked() as tx:
        return [pinned.capture(call.tenant) for pinned in tx.pinned_keys()]


def _unseal(keys: list[X25519PrivateKey], envelope: str) -> bytes:
    """Open an entry with the first of the keys that can. Raise ValueError if none can."""
    *others, last = keys
    for key in others:
        with suppress(ValueError):
            return envelopes.unseal(key, envelope)
    return envelopes.unseal(last, envelope)


def _open_entries(intake: Intake, sealed: list[str], keys: list[X25519PrivateKey]) -> Iterator[Opened]:
    """Yield the entries that open and make sense, and refuse the others."""
    allowance = ValueAllowance.for_bulk(sum(map(len, sealed)))  # The server's guard saw only the sealed strings.
    for number, envelope in enumerate(sealed):
        try:
            plain = _unseal(keys, envelope)
            allowance.spend(plain)
            entry = Entry.model_validate_json(plain)
            intake.entries[number] = entry
            content = entry.content(where=str(number))
        except ValidationError:
            intake.refuse(number, "it is not an entry that this server knows")
        except ValueError as error:
            intake.refuse(number, str(error))
        else:
            yield Opened(number=number, entry=entry, content=content, captured=intake.by_own_clock(entry.captured))


def _kind_of(opened: Opened) -> _Kind:
    return _Kind(is_event=isinstance(opened.content, Record), retention=opened.entry.retention)


def _act_on(intake: Intake, opened: Opened) -> None:
    """Take in an entry that is not an event."""
    content = opened.content
    with intake.deferring_if_denied([opened.number]):
        if isinstance(content, RequestedErasure):
            _request_erasure(intake, content, opened.captured)
        elif isinstance(content, Amendment):
            _amend(intake.call, content, opened.captured)
        elif isinstance(content, Dropped):
            captured_gaps.note_dropped(intake, content, opened.entry)


def _request_erasure(intake: Intake, asked: RequestedErasure, when: float) -> None:
    call = intake.call
    if asked.deleted:
        request = withdrawals.withdraw(
            call.ledger, call.caller, asked.subject, asked.history, key=asked.id, when=when, family=asked.family
        )
    else:
        request = erasure_requests.file_request(call, asked.subject, asked.history, asked.id)
    intake.report.erasure_requests += 1

    if not asked.at_once or request.state != "open":
        return
    if asked.deleted and not withdrawals.takes_only_what_is_withdrawn(call.ledger, call.tenant, request.id):
        return  # What would reach further than the user's own deletion waits for review.
    erasure_requests.carry_out_if_allowed(call, request.id, asked.subject)


def _amend(call: Call, amendment: Amendment, when: float) -> None:
    """Record the corrections that an amendment comes to.

    The report does not count them, or it would tell the sender whether a guess was right.
    """
    ledger = call.ledger

    def reached(tx: Transaction) -> list[str]:
        selector = Selector(amendment.subject, amendment.history)
        return audit.subjects_of(selector.find(tx, call.tenant))

    permit = call.authorize("events.append", subject=amendment.subject, history=amendment.history)
    audited_reads.record_read(ledger, permit, "events.read", amendment.subject, reached, selector="amendment")
    with ledger.exclusive():
        with ledger.read() as tx:
            corrections = amendment.corrections(tx, call.tenant, when)
        if amendment.request_erasure:  # This comes first, since nothing is found once the corrections are there.
            for history in sorted({record.history for record in corrections}):
                erasure_requests.file_request(call, amendment.subject, history, amendment.id)
        Ingest(ledger, call.caller, live=True).add(corrections)
