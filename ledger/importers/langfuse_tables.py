"""Read Langfuse's CSV export, whose rows are the traces or the observations of its JSON export."""

from collections.abc import Iterator
from typing import IO

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers import json_reading, tables
from sourcekeep.ledger.importers.formats import langfuse
from sourcekeep.ledger.importers.json_values import Value, decode
from sourcekeep.ledger.importers.options import Options
from sourcekeep.ledger.importers.table_rows import Header
from sourcekeep.results import Skipped


def should_read(header: Header, options: Options) -> bool:
    """Return whether a table is such an export, and is not to be read as any other table is."""
    if not langfuse.has_headings(header.headings):
        return False
    if options.format:
        return options.format == langfuse.FORMAT.name
    # The release of storage format 1 took it for a plain table, and its events have other ids.
    return not options.with_former_reading and options.columns.keys() <= {"subject"}


def read(text: IO[str], name: str, header: Header, options: Options) -> Iterator[Record | Skipped]:
    """Return the records of an export. Raises Misread if it was not understood."""
    sampled = json_reading.take_sample(_values_in(text, name, header, options))
    return json_reading.read_format(langfuse.FORMAT, sampled, name, options)


def _values_in(text: IO[str], name: str, header: Header, options: Options) -> Iterator[Value | Skipped]:
    """Yield each row as an object. Some versions write every cell as JSON, and others only those that are no text."""
    for number, cells in tables.filled_rows(text, name, header, options):
        where = f"{name}:{number}"
        if isinstance(cells, str):
            yield Skipped(where, cells)
        elif len(cells) != len(header.headings):
            yield Skipped(where, "it does not have one cell for each heading: export it again, as JSON")
        else:
            yield Value(where, dict(zip(header.headings, map(decode, cells), strict=True)), None)
