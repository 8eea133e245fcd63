"""The default key store: wrapped keys in their own SQLite file, and the root key in a file beside it.

Rows are only appended or overwritten at the same size. SQLite then never moves one between pages,
which could leave a copy that secure_delete does not clear. A destroyed key keeps its row, zeroed,
so that no merge can bring it back.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sourcekeep.errors import KeyMissing, StorageFailure
from sourcekeep.ledger.base import files
from sourcekeep.ledger.keys.keystore import (
    RESTORE_KEYS,
    ROOT_ID_BYTES,
    SHREDDED_MARK,
    KeyDump,
    KeyId,
    WrappedKey,
    unwrap,
    unwrap_all,
    wrap,
)
from sourcekeep.ledger.keys.root_key_file import RootKeyFile
from sourcekeep.ledger.keys.root_passphrases import RootPassphrases
from sourcekeep.ledger.keys.sealing import new_key
from sourcekeep.ledger.keys.wrapping import PLAIN, RootLocked, Wrapping

_DESTROYED = bytes(ROOT_ID_BYTES)  # what a destroyed key's row has in place of its root key's id
_ROTATION_BATCH = 2000
_SET_ASIDE_SUFFIX = ".unreadable"

_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS keys (segment INTEGER NOT NULL, kind TEXT NOT NULL, revision INTEGER NOT NULL,"
    " root BLOB NOT NULL, wrapped BLOB NOT NULL, UNIQUE (segment, kind, revision))",
    "CREATE TABLE IF NOT EXISTS marks (name TEXT PRIMARY KEY, value INTEGER NOT NULL)",
)
_HAS_ID = "segment = ? AND kind = ? AND revision = ?"
_IN_SEGMENTS = "segment IN (SELECT value FROM json_each(?))"
_INSERT_KEY = "INSERT INTO keys VALUES (?, ?, ?, ?, ?)"
_OVERWRITE_KEY = f"UPDATE keys SET root = ?, wrapped = ? WHERE {_HAS_ID}"
_ZERO_KEY = f"UPDATE keys SET root = zeroblob({ROOT_ID_BYTES}), wrapped = zeroblob(length(wrapped)) WHERE {_HAS_ID}"
_SELECT_IDS = f"SELECT segment, kind, revision, root FROM keys WHERE {_IN_SEGMENTS}"
_SELECT_OF_KIND = f"SELECT segment, root, wrapped FROM keys WHERE {_IN_SEGMENTS} AND kind = ? AND revision = ?"
_SELECT_TO_REWRAP = "SELECT rowid, * FROM keys WHERE rowid > ? AND root NOT IN (?, ?) ORDER BY rowid LIMIT ?"
_SET_MARK = "REPLACE INTO marks VALUES (?, ?)"


class KeyFile:
    """A key store in one folder. KeyStore says what its methods do."""

    def __init__(self, folder: Path, passphrases: RootPassphrases | None = None):
        self.folder = folder
        self.place = str(folder)
        self._database = folder / "keys.db"
        self.root_file = RootKeyFile(folder / "root.key", passphrases or RootPassphrases())

    # The life of a key

    def create(self, wrapping: Wrapping = PLAIN) -> None:
        self.merge(roots=[new_key()], rows=[], wrapping=wrapping)

    def put(self, keys: Mapping[KeyId, bytes]) -> None:
        with self._transaction(write=True) as db:
            roots = self.root_file.read()
            newest_id = _newest_id(roots)
            rows = [(*key_id, newest_id, wrap(key_id, key, roots[newest_id])) for key_id, key in keys.items()]
            db.executemany(_INSERT_KEY, rows)

    def get(self, key_ids: Iterable[KeyId]) -> dict[KeyId, bytes]:
        with self._transaction(write=False) as db:
            rows = _select_keys(db, key_ids)
            roots = self.root_file.read()  # inside the transaction, so that a rotation cannot come between
        return unwrap_all(rows, roots)

    def ids(self, segments: Iterable[int]) -> dict[KeyId, bool]:
        segments_json = json.dumps(list(segments))
        with self._transaction(write=False) as db:
            rows = db.execute(_SELECT_IDS, (segments_json,))
            return {KeyId(segment, kind, revision): root != _DESTROYED for segment, kind, revision, root in rows}

    def destroy(self, key_ids: Iterable[KeyId]) -> None:
        """Overwrite each key with zeros where it lies. See files.transaction for why no old copy is left."""
        with self._transaction(write=True) as db:
            db.executemany(_ZERO_KEY, key_ids)

    # Marks

    def mark(self, name: str) -> int:
        with self._transaction(write=False) as db:
            row = db.execute("SELECT value FROM marks WHERE name = ?", (name,)).fetchone()
        if row is None:
            return 0
        return int(row[0])

    def set_mark(self, name: str, value: int) -> None:
        with self._transaction(write=True) as db:
            db.execute(_SET_MARK, (name, value))

    # Rotating the root key

    def rotating(self) -> bool:
        return len(self.root_file.read()) > 1

    def start_rotation(self, wrapping: Wrapping | None = None) -> None:
        """With `wrapping`, the same write changes how they are held, so the new root key is never held as before."""
        with self._transaction(write=True):
            older_roots = self.root_file.read().values()
            self.root_file.write([new_key(), *older_roots], wrapping)

    def finish_rotation(self) -> int:
        rewrapped = 0
        last_rowid = 0
        while True:
            with self._transaction(write=True) as db:
                roots = self.root_file.read()
                parameters = (last_rowid, _newest_id(roots), _DESTROYED, _ROTATION_BATCH)
                rows = db.execute(_SELECT_TO_REWRAP, parameters).fetchall()
                if not rows:
                    self._destroy_unused_roots(db, roots)
                    return rewrapped
                rewrapped += _rewrap(db, rows, roots)
                last_rowid = rows[-1][0]

    def _destroy_unused_roots(self, db: sqlite3.Connection, roots: Mapping[bytes, bytes]) -> None:
        """Keep only the newest root key, and any older one that is still named by a key that did not open."""
        needed_ids = _root_ids_in_use(db) | {_newest_id(roots)}
        self.root_file.write(root for root_id, root in roots.items() if root_id in needed_ids)

    # Backing up and restoring

    def dump(self) -> KeyDump:
        with self._transaction(write=False) as db:
            rows = db.execute("SELECT * FROM keys WHERE root != ?", (_DESTROYED,))
            roots = self.root_file.read()
            return KeyDump(roots=list(roots.values()), keys=[_wrapped_key(row) for row in rows])

    def merge(self, roots: list[bytes], rows: Iterable[WrappedKey], wrapping: Wrapping = PLAIN) -> int:
        """`wrapping` is how the root keys are held afterwards, unless the folder has one that is wrapped already."""
        if self.root_file.wrapping() == PLAIN:
            self.root_file.try_out(wrapping)
        else:
            self.root_file.read()  # If it is locked, nothing is changed.
        files.private_folder(self.folder)
        self._set_aside_unusable_files()
        files.create_private(self._database)
        with self._transaction(write=True) as db:
            for statement in _SCHEMA:
                db.execute(statement)
            all_roots = self._add_roots(roots, wrapping)
            added = 0
            for row in rows:
                if _merge_key(db, row, all_roots):
                    added += 1
            db.execute(_SET_MARK, (SHREDDED_MARK, 0))
        return added

    def _add_roots(self, roots: list[bytes], wrapping: Wrapping) -> dict[bytes, bytes]:
        """Add root keys behind the present ones, so that the newest stays the newest. Return them all by id."""
        if not self.exists():
            self.root_file.write(roots, wrapping)
            return self.root_file.read()

        present_roots = self.root_file.read().values()
        if self.root_file.wrapping() == PLAIN and wrapping != PLAIN:
            # The folder is from before the root key was wrapped. What lay in plain there must not be the newest.
            self.root_file.write([*roots, *present_roots], wrapping)
        else:
            self.root_file.write([*present_roots, *roots])
        return self.root_file.read()

    def _set_aside_unusable_files(self) -> None:
        """Move a damaged database, or a damaged or foreign root key, out of the way of a merge."""
        try:
            with self._transaction(write=False) as db:
                ids_in_use = _root_ids_in_use(db)
        except KeyMissing:
            ids_in_use = set()
            _set_aside(self._database)

        try:
            roots = self.root_file.read()
        except RootLocked:
            raise
        except KeyMissing:
            _set_aside(self.root_file.path)
            return
        # A root key that wraps nothing in the store is not this ledger's, and must not become its root.
        if ids_in_use and ids_in_use.isdisjoint(roots):
            _set_aside(self.root_file.path)

    # The folder

    def exists(self) -> bool:
        """Return whether the folder has a root key."""
        return self.root_file.path.exists()

    def set_aside(self) -> list[Path]:
        """Return the damaged files that a merge moved out of its way.

        Newer keys may be salvaged from them, and no erasure reaches them.
        """
        return sorted(self.folder.glob(f"*{_SET_ASIDE_SUFFIX}"))

    def remove(self) -> None:
        """Delete the whole folder. The root key goes first, since nothing else opens without it."""
        self.root_file.path.unlink(missing_ok=True)
        for path in self.folder.iterdir():
            path.unlink()
        self.folder.rmdir()

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[sqlite3.Connection]:
        """Open a transaction. A missing or damaged file is KeyMissing, and any other failure a StorageFailure."""
        if not self._database.exists():
            raise KeyMissing(f"The key store {self._database} is missing.", RESTORE_KEYS)
        try:
            with files.transaction(self._database, write=write) as db:
                yield db
        except sqlite3.Error as error:
            if files.means_damage(error):
                raise KeyMissing(f"The key store {self._database} is unreadable: {error}.", RESTORE_KEYS) from error
            raise StorageFailure(f"The key store {self._database} failed: {error}.", files.advice(error)) from error


def _select_keys(db: sqlite3.Connection, key_ids: Iterable[KeyId]) -> list[WrappedKey]:
    """Read these keys with one query for each kind and revision, however many segments they are of."""
    groups: dict[tuple[str, int], dict[int, KeyId]] = defaultdict(dict)
    for key_id in key_ids:
        groups[key_id.kind, key_id.revision][key_id.segment] = key_id

    keys = []
    for (kind, revision), id_of_segment in groups.items():
        segments_json = json.dumps(list(id_of_segment))
        for segment, root, wrapped in db.execute(_SELECT_OF_KIND, (segments_json, kind, revision)):
            keys.append(WrappedKey(id_of_segment[segment], root, wrapped))
    return keys


def _rewrap(db: sqlite3.Connection, rows: Iterable[Sequence[Any]], roots: Mapping[bytes, bytes]) -> int:
    """Wrap the keys in these rows under the newest root key, and return how many of them opened."""
    newest_id = _newest_id(roots)
    rewrapped = 0
    for rowid, *columns in rows:
        old = _wrapped_key(columns)
        key = unwrap(old, roots)
        if key is None:
            continue
        wrapped = wrap(old.id, key, roots[newest_id])
        db.execute("UPDATE keys SET root = ?, wrapped = ? WHERE rowid = ?", (newest_id, wrapped, rowid))
        rewrapped += 1
    return rewrapped


def _merge_key(db: sqlite3.Connection, key: WrappedKey, roots: Mapping[bytes, bytes]) -> bool:
    """Store a key from a dump if it is absent or damaged here, and return whether it was stored."""
    row = db.execute(f"SELECT * FROM keys WHERE {_HAS_ID}", key.id).fetchone()
    if row is None:
        db.execute(_INSERT_KEY, (*key.id, key.root, key.wrapped))
        return True
    present = _wrapped_key(row)
    if present.root == _DESTROYED:
        return False
    if unwrap(present, roots) is not None:
        return False
    db.execute(_OVERWRITE_KEY, (key.root, key.wrapped, *key.id))
    return True


def _newest_id(roots: Mapping[bytes, bytes]) -> bytes:
    return next(iter(roots))


def _root_ids_in_use(db: sqlite3.Connection) -> set[bytes]:
    rows = db.execute("SELECT DISTINCT root FROM keys")
    return {root for (root,) in rows if root != _DESTROYED}


def _set_aside(path: Path) -> None:
    if path.exists():
        path.replace(path.with_suffix(_SET_ASIDE_SUFFIX))


def _wrapped_key(row: Sequence[Any]) -> WrappedKey:
    segment, kind, revision, root, wrapped = row
    return WrappedKey(KeyId(segment, kind, revision), root, wrapped)
