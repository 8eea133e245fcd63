"""Remember how far each watched file has been read, and how each watch's last look went.

A path can name a person, so a file is known only by a keyed hash. A bookmark is saved after its events, in the same
database. So after a crash or a restore it may be behind them, which costs a second reading, but it is never ahead.
Nothing here is authenticated, and no verdict or deletion may rest on it.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import select
from sqlmodel import col

from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import WatchedFile, WatchRow, table

_KEYS_IN_A_STATEMENT = 500


class Position(NamedTuple):
    """Where the reading of a log has stopped."""

    format: str
    end: int  # of the last whole line
    size: int  # of the file then
    digest: bytes  # a keyed hash of all that lies before `end`
    last: bytes  # a keyed hash of the names of its last record


class Bookmark(NamedTuple):
    """What is known of a file from the last time that it was opened."""

    stamp: bytes  # It changes whenever the file does.
    is_unreadable: bool = False  # in whole or in part
    waits: bool = False  # Its end is yet to be read, once it has come to rest.
    position: Position | None = None  # None if it must be read whole


class Look(NamedTuple):
    """How a watch's last look at its files went."""

    time: float
    files: int
    unreadable: int  # files, and folders that cannot be listed
    failure: str  # the code of the error that stopped it, or empty


def load(tx: Transaction, watch: str) -> dict[bytes, Bookmark]:
    """Return the bookmarks of a watch, by the keyed hashes of their files."""
    bookmarks = {}
    for row in tx.db.execute(select(table(WatchedFile)).where(col(WatchedFile.watch) == watch)):
        position = Position(row.format, row.read_to, row.size, row.digest, row.last) if row.format else None
        bookmarks[row.file] = Bookmark(row.stamp, row.unreadable, row.waits, position)
    return bookmarks


def save(ledger: Ledger, watch: str, look: Look, changed: Mapping[bytes, Bookmark], gone: Collection[bytes]) -> None:
    """Record a look, with the bookmarks that it has changed and the files that it no longer found."""
    rows = [_row(watch, file, bookmark) for file, bookmark in changed.items()]
    files = list(gone)
    with ledger.unchecked(write=True) as tx:
        queries.save(tx.db, WatchRow(name=watch, **look._asdict()))
        queries.upsert(tx.db, WatchedFile, rows)
        for start in range(0, len(files), _KEYS_IN_A_STATEMENT):
            is_gone = col(WatchedFile.file).in_(files[start : start + _KEYS_IN_A_STATEMENT])
            queries.remove(tx.db, WatchedFile, WatchedFile.watch == watch, is_gone)


def last_look(tx: Transaction, watch: str) -> Look | None:
    """Return how a watch's last look went, or None if it has had none. This needs no keys."""
    row = queries.first(tx.db, WatchRow, WatchRow.name == watch)
    if row is None:
        return None
    return Look(row.time, row.files, row.unreadable, row.failure)


def forget_others(ledger: Ledger, watches: Collection[str]) -> None:
    """Remove all that is remembered of any watch but these."""
    is_other = col(WatchRow.name).not_in(watches)
    with ledger.unchecked() as tx:
        if queries.first(tx.db, WatchRow, is_other) is None:
            return
    with ledger.unchecked(write=True) as tx:
        queries.remove(tx.db, WatchRow, is_other)
        queries.remove(tx.db, WatchedFile, col(WatchedFile.watch).not_in(watches))


def _row(watch: str, file: bytes, bookmark: Bookmark) -> dict[str, object]:
    position = bookmark.position or Position(format="", end=0, size=0, digest=b"", last=b"")
    return {
        "watch": watch,
        "file": file,
        "stamp": bookmark.stamp,
        "unreadable": bookmark.is_unreadable,
        "waits": bookmark.waits,
        "format": position.format,
        "read_to": position.end,
        "size": position.size,
        "digest": position.digest,
        "last": position.last,
    }
