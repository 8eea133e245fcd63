"""Give the messages of model calls once each, in order of time. Every call repeats the history before it.

A message is known by its content, and by how often its call has had that content. The newest messages of a call are
also known by their trace, since the same words in another trace were said again. ledger/ingest/occasions.py decides
that across files and requests.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from sourcekeep.ledger.histories.event_records import Occasion, Record
from sourcekeep.ledger.importers.messages.otel_traces import ModelCall
from sourcekeep.ledger.importers.messages.records import assign_history, read_or_skip
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped


def history_of(call: ModelCall) -> str:
    """Return the name of a call's history: its conversation's, or else its trace's id."""
    return call.conversation or call.trace.conversation or call.trace.id


def subject_of(call: ModelCall, subjects: Mapping[str, str]) -> str | None:
    """Return the subject that a call's span names, or else its trace, or else its conversation in `subjects`."""
    return call.subject or call.trace.subject or subjects.get(history_of(call))


def in_time_order(calls: Iterable[ModelCall]) -> list[ModelCall]:
    """Return calls in the order in which they began. Of two undated ones, that with the longer history is later."""
    return sorted(calls, key=lambda call: (call.start or 0, 0 if call.start else len(call.inputs)))


def read_calls(calls: Iterable[ModelCall], subjects: Mapping[str, str], options: Options) -> Iterator[Record | Skipped]:
    """Yield the records of these calls, a conversation at a time. `subjects` are by conversation."""
    conversations: dict[tuple[str | None, str], list[ModelCall]] = defaultdict(list)
    for call in in_time_order(calls):
        conversations[subject_of(call, subjects), history_of(call)].append(call)
    for (subject, name), own_calls in conversations.items():
        yield from read_or_skip(own_calls[0].where, _read_conversation, subject, name, own_calls, options)


def _read_conversation(
    subject: str | None, name: str, calls: list[ModelCall], options: Options
) -> Iterator[Record | Skipped]:
    first_traces: dict[str, str] = {}
    records = []
    for call in calls:
        trace = call.trace
        ancestry = trace.ancestry(call)
        is_sub_agent = ancestry.is_under_tool or (ancestry.is_nested_agent and trace.was_prompted_before(call))
        for record in _new_records(call, first_traces):
            if record.role == "user" and (is_sub_agent or trace.is_handed_on(record, call)):
                record.role = "system"
            elif record.role == "user":
                trace.prompted[call.span] = call.start or 0
            records.append(record)
    return assign_history(records, subject or options.subject_of(), name or None, seed=records[0].id)


def _new_records(call: ModelCall, first_traces: dict[str, str]) -> Iterator[Record]:
    """Yield a call's messages that are not in `first_traces`, and note there, by id, the trace that brought each."""
    trace = call.trace.id
    replies = [index for index, record in enumerate(call.inputs) if record.role == "assistant"]
    last_reply = max(replies, default=-1)
    last_input = len(call.inputs) - 1
    counts: Counter[str | None] = Counter()
    for index, record in enumerate(call.inputs + call.outputs):
        counts[record.id] += 1
        first_id = f"message-{record.id}-{counts[record.id]}"
        own_id = f"{first_id}-{trace}"
        is_newest = index >= last_input and index > last_reply and record.role != "system"
        is_said_again = is_newest and first_traces.get(first_id, trace) != trace
        event_id = own_id if is_said_again else first_id
        if event_id in first_traces:
            continue
        first_traces[event_id] = trace

        if index <= last_reply:  # It is from some earlier time, so it is left undated.
            time = None
        elif index <= last_input:
            time = call.start
        else:
            time = call.end
        occasion = Occasion(trace, is_newest, first_id, own_id)
        yield replace(
            record, where=call.where, id=event_id, time=time, chat_time=call.start, recurs=True, occasion=occasion
        )
