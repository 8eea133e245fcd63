"""Run the importers without a ledger."""

import io
import json

from sourcekeep.ledger.histories.events import Record, Skip
from sourcekeep.ledger.importers.files import Reader
from sourcekeep.ledger.importers.options import Options


def everything(content, name="file", **options):
    data = content if isinstance(content, bytes | str) else json.dumps(content)
    stream = io.BytesIO(data.encode() if isinstance(data, str) else data)
    reader = Reader(Options(**{"subject": "ann"} | options))
    return [record for source in reader.of_stream(stream, name) for record in source]


def records(content, **options):
    found = everything(content, **options)
    assert all(isinstance(each, Record) for each in found), found
    return found


def turns(content, **options):
    return [(each.role, each.text) for each in records(content, **options)]


def outcome(content, **options):
    """The texts that were read, and the skips."""
    found = everything(content, **options)
    return [each.text for each in found if isinstance(each, Record)], [each for each in found if isinstance(each, Skip)]
