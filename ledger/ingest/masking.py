"""Mask the credentials in new events, before they are sealed, where their retention class says so.

Records are judged as they came, and masked only then. So an import finds its events again whether they were stored
masked or not, whatever their class says by then.
"""

from dataclasses import replace
from typing import NamedTuple

import orjson

from sourcekeep.ledger.base import credentials
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.histories.event_records import Content, Record
from sourcekeep.ledger.ingest.writing import Pending


class MaskedRecords(NamedTuple):
    """What is to be stored in place of the records that hold credentials."""

    by_identity: dict[int, Record]  # by the id() of the record as it came
    credentials: int


def prepare(ledger: Ledger) -> None:
    """Load the scanner if any class needs it, so that this does not happen under the writers' lock."""
    if any(retention.mask_secrets for retention in ledger.config.classes.values()):
        credentials.load_scanner()


def mask_records(records: list[Record]) -> MaskedRecords:
    """Return masked copies of those records that hold credentials, in their text or anywhere in their original."""
    copies = {}
    count = 0
    for record in records:
        if not _holds_credential(record):
            continue

        spans = credentials.find(record.text)
        in_original: list[str] = []
        original = credentials.mask_json(orjson.loads(record.original), in_original)
        text = credentials.replace_spans(record.text, spans)
        in_text = [record.text[start:end] for start, end in spans]
        count += max(len(in_text), len(set(in_original)))  # The original repeats the text, and may do so many times.

        if unfound := set(in_text).difference(in_original):
            original = _mask_strings(original, sorted(unfound))
        text_key = record.text_key
        if text_key and original.get(text_key) != text:
            text_key = None
        copies[id(record)] = replace(record, text=text, original=orjson.dumps(original), text_key=text_key)
    return MaskedRecords(copies, count)


def substitute(pending: Pending, by_identity: dict[int, Record]) -> None:
    """Have the masked copies written in place of their records."""
    if not by_identity:
        return
    for index, (segment_id, position, record, event_id) in enumerate(pending.events):
        if masked := by_identity.get(id(record)):
            pending.events[index] = segment_id, position, masked, event_id
            pending.grown[segment_id].size += len(masked.text.encode()) - len(record.text.encode())


def was_masked(stored: Content) -> bool:
    """Return whether an event may have been masked when it was recorded."""
    _, _, text, _, _ = stored
    return credentials.MARK in text


def masked_content(record: Record) -> Content:
    """Return the content with which a class that masks would store the record."""
    return replace(record, text=credentials.mask(record.text)).content


def _holds_credential(record: Record) -> bool:
    return bool(credentials.find(record.text) or credentials.find(record.original.decode(errors="replace")))


def _mask_strings(value: object, known: list[str]) -> object:
    """Mask credentials that only the whole text gave away, such as one that lies in two parts of a message."""
    if isinstance(value, dict):
        return {key: _mask_strings(member, known) for key, member in value.items()}
    if isinstance(value, list):
        return [_mask_strings(member, known) for member in value]
    if isinstance(value, str):
        return credentials.mask_derived(value, known)
    return value
