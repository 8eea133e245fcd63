"""Say whose the messages of a live trace are. docs/traces.md gives the order in which the answers are tried."""

from sqlalchemy import select
from sqlmodel import col

from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import SegmentRow
from sourcekeep.ledger.histories import events, segments, tombstones
from sourcekeep.ledger.importers.live_traces import LiveTrace
from sourcekeep.ledger.importers.messages.otel_conversations import history_of
from sourcekeep.ledger.importers.messages.otel_traces import ModelCall


class TraceSubjects:
    """Finds the subjects of some traces of one tenant. `default` is the subject in the settings."""

    def __init__(self, ledger: Ledger, traces: list[LiveTrace], default: str | None):
        self._ledger = ledger
        self._default = default
        self._live_by_trace = {live.trace: live for live in traces}
        self._by_conversation: dict[tuple[str | None, str], str | None] = {}
        for live in traces:
            if live.trace.conversation and live.trace.subject:
                key = (live.caller.principal.subject, live.trace.conversation)
                self._by_conversation.setdefault(key, live.trace.subject)

    def of(self, call: ModelCall) -> str | None:
        """Return the subject that a call would be recorded under now, or None if it would be rejected."""
        live = self._live_by_trace[call.trace]
        if named := call.subject or live.trace.subject or live.requested_subject:
            return named
        if live.lost_a_piece:  # A guess might file an erased person's words under another name.
            return None

        conversation = history_of(call)
        key = (live.caller.principal.subject, conversation)
        if key not in self._by_conversation:
            with self._ledger.read() as tx:
                self._by_conversation[key] = self._of_conversation(tx, live.caller, conversation)
        return self._by_conversation[key]

    def _of_conversation(self, tx: Transaction, caller: Caller, conversation: str) -> str | None:
        """Return the one subject whose traces have had this conversation, or else the default."""
        owner = _only_owner(tx, caller, conversation)
        if owner is None or owner.hex() == self._ledger.hash_subject(caller, self._default):
            return self._default

        history = segments.in_scope(tx, caller.tenant, owner, tx.ledger.keys.name(caller.tenant, conversation))
        readable = [segment for segment in history if segment.retained(tx.now)]
        for opened in events.open_segments(tx, [(segment, segment.retained(tx.now)) for segment in readable[-1:]]):
            if opened.label and any(event.format == "otel" for event in opened.events):
                return opened.label.subject
        if tombstones.find(tx, [history[0].history]):  # The call repeats what was erased.
            return None
        return self._default


def _only_owner(tx: Transaction, caller: Caller, conversation: str) -> bytes | None:
    """Return the keyed hash of the subject who has a history of this name, if there is just one for the caller."""
    name = tx.ledger.keys.name(caller.tenant, conversation)
    query = select(col(SegmentRow.subject)).where(col(SegmentRow.name) == name).distinct().limit(2)
    if caller.principal.subject:
        query = query.where(col(SegmentRow.subject) == bytes.fromhex(caller.principal.subject))
    owners = list(tx.db.execute(query).scalars())
    return owners[0] if len(owners) == 1 else None
