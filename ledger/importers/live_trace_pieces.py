"""Write a live trace as the pieces that histories/waiting_traces.py keeps, and read it back. It has no I/O.

One piece has what the spans say of the trace. Each of the others has the calls that wait for one history of one
subject, so that an erasure can take them and leave the rest. Each piece is a JSON object.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict

import orjson

from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.histories.waiting_traces import KeptTrace, Piece
from sourcekeep.ledger.importers.fields import JsonObject
from sourcekeep.ledger.importers.live_traces import LiveTrace
from sourcekeep.ledger.importers.messages.otel_conversations import history_of
from sourcekeep.ledger.importers.messages.otel_traces import ModelCall, Node, Trace
from sourcekeep.policy.decisions import Principal


def to_pieces(live: LiveTrace, subject_of: Callable[[ModelCall], str | None]) -> list[Piece]:
    """Return the pieces of a trace. `subject_of` says whose a call would be if it were recorded now."""
    trace = live.trace
    pieces = [Piece(trace.subject or live.requested_subject, None, _encode(live, context=_context_of(live)))]

    calls_by_owner = defaultdict(list)
    for call in live.came_at:
        calls_by_owner[subject_of(call), history_of(call)].append(call)
    for (subject, history), calls in calls_by_owner.items():
        pieces.append(Piece(subject, history, _encode(live, **_calls_and_messages(live, calls))))
    return pieces


def from_pieces(kept: KeptTrace) -> LiveTrace | None:
    """Put a trace together from the pieces that are left of it. Return None if none is."""
    pieces = [orjson.loads(body) for body in kept.bodies]
    if not pieces:
        return None
    first = pieces[0]
    caller = Caller(Principal.from_json(first["principal"]), first["tenant"], first["purpose"])
    live = LiveTrace(Trace(first["trace"]), caller, first["heard_at"])
    for piece in pieces:
        if "context" in piece:
            _restore_context(live, piece["context"])
        else:
            _restore_calls(live, piece)
    live.lost_a_piece |= kept.lost_a_piece
    return live


def _encode(live: LiveTrace, **fields: object) -> bytes:
    """Every piece says what it is part of, since any other may be erased."""
    common = {
        "trace": live.trace.id,
        "heard_at": live.heard_at,
        "principal": asdict(live.caller.principal),
        "tenant": live.caller.tenant,
        "purpose": live.caller.purpose,
    }
    return orjson.dumps(common | fields)


def _context_of(live: LiveTrace) -> JsonObject:
    trace = live.trace
    return {
        "subject": trace.subject,
        "conversation": trace.conversation,
        "has_root": trace.has_root,
        "tree": {span: list(node) for span, node in trace.tree.items()},
        "prompted": trace.prompted,
        "requested_subject": live.requested_subject,
        "lost_a_piece": live.lost_a_piece,
        "first_prompts": None if live.first_prompts is None else sorted(live.first_prompts),
    }


def _restore_context(live: LiveTrace, context: JsonObject) -> None:
    trace = live.trace
    trace.subject = context["subject"]
    trace.conversation = context["conversation"]
    trace.has_root = context["has_root"]
    trace.tree = {span: Node(*node) for span, node in context["tree"].items()}
    trace.prompted = context["prompted"]
    live.requested_subject = context["requested_subject"]
    live.lost_a_piece = context["lost_a_piece"]
    if context["first_prompts"] is not None:
        live.first_prompts = set(context["first_prompts"])


def _calls_and_messages(live: LiveTrace, calls: list[ModelCall]) -> JsonObject:
    """Every call repeats the messages before it. So each message is written once, and the calls have its number."""
    numbers: dict[tuple[str | None, ...], int] = {}

    def number_of(record: Record) -> int:
        message = (record.id, record.role, record.name, record.text, record.original.decode())
        return numbers.setdefault(message, len(numbers))

    written = [
        {
            "where": call.where,
            "span": call.span,
            "conversation": call.conversation,
            "subject": call.subject,
            "start": call.start,
            "end": call.end,
            "came_at": live.came_at[call],
            "inputs": [number_of(record) for record in call.inputs],
            "outputs": [number_of(record) for record in call.outputs],
        }
        for call in calls
    ]
    return {"calls": written, "messages": list(numbers)}


def _restore_calls(live: LiveTrace, piece: JsonObject) -> None:
    drafts = [
        Record("", "", "", id=message_id, role=role, name=name, text=text, original=original.encode(), format="otel")
        for message_id, role, name, text, original in piece["messages"]
    ]
    for written in piece["calls"]:
        call = ModelCall(
            where=written["where"],
            trace=live.trace,
            span=written["span"],
            conversation=written["conversation"],
            subject=written["subject"],
            start=written["start"],
            end=written["end"],
            inputs=[drafts[number] for number in written["inputs"]],
            outputs=[drafts[number] for number in written["outputs"]],
        )
        live.trace.calls[call.where] = call
        live.came_at[call] = written["came_at"]
