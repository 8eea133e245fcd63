"""Put on record what a capture has lost, so that no verdict takes the evidence for whole."""

from dataclasses import replace

from sourcekeep.api.operations.calls import Call
from sourcekeep.api.operations.captured_entries import Dropped, Entry
from sourcekeep.api.operations.captured_intake import Intake
from sourcekeep.capture import envelopes
from sourcekeep.ledger.histories import gaps
from sourcekeep.ledger.ingest.admission import DEFAULT_CLASS


def note_refusals(intake: Intake, sealed: list[str]) -> None:
    """Put each refused entry on record as lost, and take off it each that had been refused and is now taken."""
    call = intake.call
    names = [envelopes.name_of(envelope) for envelope in sealed]
    refused = [refusal.entry for refusal in intake.report.refused]
    waiting = [deferral.entry for deferral in intake.report.waiting]
    not_taken = {*refused, *waiting}
    taken_names = [name for number, name in enumerate(names) if number not in not_taken]
    new_gaps = [_gap(call, names[number], intake.entries.get(number)) for number in refused]

    with call.ledger.read() as tx:
        mended = gaps.still_open(tx, call.tenant, taken_names)
    if new_gaps or mended:
        with call.ledger.write() as tx:
            gaps.record(tx, call.tenant, new_gaps)
            gaps.close(tx, call.tenant, taken_names)


def note_dropped(intake: Intake, dropped: Dropped, entry: Entry) -> None:
    """Put on record the entries that the client says it has dropped."""
    call = intake.call
    gap = replace(_gap(call, dropped.id, entry), entries=dropped.entries)
    with call.ledger.write() as tx:
        gaps.record(tx, call.tenant, [gap])


def _gap(call: Call, name: str, entry: Entry | None) -> gaps.Gap:
    retention = DEFAULT_CLASS
    if entry and entry.retention and entry.retention in call.ledger.config.classes:
        retention = entry.retention
    return gaps.Gap(name, _subject_hash(call, entry), retention)


def _subject_hash(call: Call, entry: Entry | None) -> bytes:
    """Return whose entry was lost. A token that is tied to a subject can have lost only that subject's."""
    tied_to = call.caller.principal.subject
    if tied_to:
        return bytes.fromhex(tied_to)
    named = entry and entry.subject()
    if named:
        return call.ledger.keys.subject(call.tenant, named)
    return gaps.UNKNOWN_SUBJECT
