"""Keep a file's records out of memory between their verification and their import."""

import pickle
from collections.abc import Iterator

from sourcekeep.ledger.keys.scratch import Scratch
from sourcekeep.repair.formats.records import Record


class WaitingRecords:
    """A list of records in a sealed scratch file. The seal proves that what is unpickled was pickled here."""

    def __init__(self, scratch: Scratch):
        self._scratch = scratch

    def __iter__(self) -> Iterator[Record]:
        return map(self.get, range(len(self._scratch)))

    def append(self, record: Record) -> None:
        self._scratch.append(pickle.dumps(tuple(getattr(record, name) for name in Record.__match_args__)))

    def get(self, index: int) -> Record:
        return Record(*pickle.loads(self._scratch.get(index)))
