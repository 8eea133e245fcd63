"""Operations that record events. The events name their subjects, so policy is asked about each batch of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from sourcekeep.api.operations.calls import Call, asks_as_it_goes
from sourcekeep.errors import BadInput, Conflict, TooLarge
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers import native
from sourcekeep.ledger.ingest import group_commit
from sourcekeep.ledger.ingest.group_commit import Append
from sourcekeep.results import Appended


@asks_as_it_goes("events.append")
def append(
    call: Call, events: Iterable[Mapping[str, Any]], *, subject: str | None = None, retention: str | None = None
) -> Appended:
    """Record events in the native format, and return once they are durable.

    If one is malformed, none is recorded. If one conflicts with a stored event, the others are, and Conflict is raised.
    """
    with call.ledger.read() as tx:
        received = tx.version
    request = prepare_append(call, events, received, subject=subject, retention=retention)
    [outcome] = append_together(call.ledger, [request])
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def prepare_append(
    call: Call, events: Iterable[Mapping[str, Any]], received: int, *, subject: str | None, retention: str | None
) -> Append:
    """Describe one append for append_together(). `received` is the ledger's version when the request came."""
    records = _read_records(events, subject, call.ledger.config.max_event_bytes)
    return Append(caller=call.caller, records=records, received=received, retention=retention, subject=subject)


def append_together(ledger: Ledger, appends: Sequence[Append]) -> list[Appended | Exception]:
    """Do append() for many requests in one commit, and return each one's report or error."""
    outcomes = group_commit.append_all(ledger, appends)
    return [_fail_on_conflict(outcome) for outcome in outcomes]


def _fail_on_conflict(outcome: Appended | Exception) -> Appended | Exception:
    """Turn a report of events that conflict with stored ones into an error, which carries the report."""
    if isinstance(outcome, Exception) or not outcome.unreadable:
        return outcome
    first = next(skip for skip in outcome.skipped if not skip.by_policy)
    return Conflict(f"{first.where}: {first.reason}.", details=vars(outcome))


def _read_records(events: Iterable[Mapping[str, Any]], subject: str | None, max_bytes: int) -> Iterator[Record]:
    for number, event in enumerate(events):
        where = f"events[{number}]"
        try:
            record = native.to_record(where, event, None, subject)
        except ValueError as error:
            raise BadInput(f"{where}: {error}. Nothing was recorded.") from None
        if len(record.original) > max_bytes:
            raise TooLarge(f"{where} is over {max_bytes:,} bytes (limits.max_event_bytes). Nothing was recorded.")
        record.history = record.history or "default"
        yield record
