"""Operations that read raw events and histories. Each read goes into the audit trail."""

from collections.abc import Sequence

from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.ledger.histories.selection import Selector
from sourcekeep.ledger.reading import event_listing, history_listing, provenance
from sourcekeep.ledger.reading.event_listing import EventPage, EventStream
from sourcekeep.ledger.reading.history_listing import HistoryPage
from sourcekeep.ledger.reading.provenance import TracedEvent


@operation("events.read", each_class=True)
def list_events(
    call: Permitted,
    subject: str | None = None,
    history: str | None = None,
    *,
    original: bool = False,
    after: int = -1,
    limit: int = 1000,
) -> EventPage:
    """Return one page of events, in recorded order. `original` adds the record that each was read from."""
    selector = Selector(subject, history)
    return event_listing.list_events(call.ledger, call.permit, selector, original=original, after=after, limit=limit)


@operation("events.read", each_class=True)
def stream_events(
    call: Permitted, subject: str | None = None, history: str | None = None, *, original: bool = False
) -> EventStream:
    """Return all the events as a stream of pages, which the audit trail counts as one read."""
    return EventStream(call.ledger, call.permit, Selector(subject, history), original=original)


@operation("events.read", each_class=True)
def trace_sources(call: Permitted, subject: str, cited: Sequence[tuple[str, str]]) -> list[TracedEvent]:
    """Return each cited event, or say why it is gone. A citation is a history and an event's id."""
    return provenance.trace(call.ledger, call.permit, subject, cited)


@operation("histories.list", each_class=True)
def list_histories(
    call: Permitted,
    subject: str | None = None,
    history: str | None = None,
    *,
    after: int = -1,
    limit: int | None = None,
) -> HistoryPage:
    """Return one page of histories, with their classes, counts, deadlines and holds."""
    selector = Selector(subject, history)
    return history_listing.list_histories(call.ledger, call.permit, selector, after=after, limit=limit)
