"""Keep a file's records out of memory between their verification and their import."""

import pickle
from collections.abc import Iterator
from dataclasses import fields
from operator import attrgetter

from sourcekeep.ledger.keys.scratch import Scratch
from sourcekeep.repair.formats.records import Record

_values_of = attrgetter(*(field.name for field in fields(Record)))


class WaitingRecords:
    """A list of records in a sealed scratch file. The seal proves that what is unpickled was pickled here."""

    def __init__(self, scratch: Scratch):
        self._scratch = scratch

    def __iter__(self) -> Iterator[Record]:
        return map(self.get, range(len(self._scratch)))

    def append(self, record: Record) -> None:
        """Seal a record, and write it after the others."""
        self._scratch.append(pickle.dumps(_values_of(record)))

    def get(self, index: int) -> Record:
        """Return the record that was appended at this position, counting from 0."""
        values = pickle.loads(self._scratch.get(index))
        return Record(*values)
