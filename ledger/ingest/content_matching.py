"""Tell by their content which of a file's records without ids are stored already.

Each stored event matches one record. So a file that says "yes" three times adds one event to a history that has two.
"""

import struct
from collections import Counter
from dataclasses import dataclass, field

from sourcekeep.ledger.base.compact_table import CompactTable
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.ingest import masking
from sourcekeep.ledger.ingest.history import History

# For one history: the ledger's version and the size of its log after the last batch, and `Unmatched.refused`.
_PROGRESS = struct.Struct(">qqI")


@dataclass
class Unmatched:
    """A history's stored events that the file being read has not yet repeated."""

    contents: Counter[int] = field(default_factory=Counter)  # by the hash of their content
    refused: int = 0  # how many of the file's records policy would not let be stored
    any_masked: bool = False  # whether any of the stored events was masked

    def match(self, record: Record) -> bool:
        """Use up one event that has the record's content, and return whether there was one."""
        return self._use_up(hash(record.content)) or self._use_up_masked(record)

    def _use_up_masked(self, record: Record) -> bool:
        return self.any_masked and self._use_up(hash(masking.masked_content(record)))

    def _use_up(self, content: int) -> bool:
        left = self.contents.pop(content, 0)
        if left > 1:
            self.contents[content] = left - 1
        return left > 0


class ContentMatcher:
    """Keeps what is unmatched from one batch of a file to the next.

    Most histories have nothing left to match, and then take 30 bytes.
    """

    def __init__(self) -> None:
        # All three are by the history's key.
        self._progress = CompactTable()
        self._left_over: dict[bytes, Unmatched] = {}
        self._in_batch: dict[bytes, Unmatched] = {}

    def unmatched_in(self, history: History) -> Unmatched:
        """Return what is left to match in a history. Call it once in a batch, before any record is added."""
        progress = self._progress.get(history.key, _PROGRESS.size)
        if progress:
            seen_version, seen_log_size, refused = _PROGRESS.unpack(progress)
            unmatched = self._left_over.pop(history.key, None) or Unmatched(refused=refused)
        else:
            seen_version = -1
            seen_log_size = 0
            unmatched = Unmatched(Counter(history.previewed.values()))

        # Add the events that this import has neither written nor seen.
        stored = history.retained_events(changed_after=seen_version)
        contents = [event.content for event in stored if event.seq >= seen_log_size]
        unmatched.contents.update(map(hash, contents))
        unmatched.any_masked |= any(map(masking.was_masked, contents))
        self._in_batch[history.key] = unmatched
        return unmatched

    def end_batch(self, tx: Transaction) -> None:
        """Note how far the file has come. The batch must be written, or the file would match its own events."""
        for key, unmatched in self._in_batch.items():
            self._progress.put(key, _PROGRESS.pack(tx.version, tx.log.size, unmatched.refused))
            if unmatched.contents:
                self._left_over[key] = unmatched
        self._in_batch = {}
