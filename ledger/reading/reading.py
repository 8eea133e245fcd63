"""Moved to opening.py, history_listing.py and subject_reads.py."""

from sourcekeep.ledger.reading.history_listing import HistoryPage as HistoryPage  # RENAMED
from sourcekeep.ledger.reading.history_listing import history_page as history_page  # RENAMED
from sourcekeep.ledger.reading.opening import open_events as open_events  # RENAMED
from sourcekeep.ledger.reading.opening import readable as readable  # RENAMED
from sourcekeep.ledger.reading.subject_reads import read_about as read_about  # RENAMED
