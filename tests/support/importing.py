"""Run the importers without a ledger."""

import io
import json

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.files import Reader
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped


def everything(content, name="file", **options):
    """Return the records and skips of a file, given as bytes, as text, or as data to write as JSON."""
    if not isinstance(content, bytes | str):
        content = json.dumps(content)
    if isinstance(content, str):
        content = content.encode()
    reader = Reader(Options(**{"subject": "ann"} | options))
    return [record for source in reader.of_stream(io.BytesIO(content), name) for record in source]


def records(content, **options):
    """Return the records of a file, of which nothing may be skipped."""
    results = everything(content, **options)
    assert all(isinstance(result, Record) for result in results), results
    return results


def turns(content, **options):
    """Return the role and text of each record of a file, of which nothing may be skipped."""
    return [(record.role, record.text) for record in records(content, **options)]


def outcome(content, **options):
    """Return the texts that were read, and the skips."""
    results = everything(content, **options)
    texts = [result.text for result in results if isinstance(result, Record)]
    skips = [result for result in results if isinstance(result, Skipped)]
    return texts, skips
