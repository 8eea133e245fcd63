"""Wrapped keys in their own SQLite file, and the root key beside it.

Rows are only appended or overwritten at the same size. SQLite then never moves one between pages,
which could leave a copy that secure_delete does not clear. A destroyed key keeps its row, zeroed,
so that no merge can bring it back.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from sourcekeep.errors import KeyMissing, StorageFailure
from sourcekeep.ledger.base import files
from sourcekeep.ledger.keys.keystore import RESTORE_KEYS, SHREDDED, KeyId, WrappedKey, root_id, unwrap
from sourcekeep.ledger.keys.sealing import KEY_BYTES, context, new_key, seal

_DESTROYED = bytes(8)
_ROTATION_BATCH = 2000
_SET_ASIDE = ".unreadable"
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS keys (segment INTEGER NOT NULL, kind TEXT NOT NULL, revision INTEGER NOT NULL,"
    " root BLOB NOT NULL, wrapped BLOB NOT NULL, UNIQUE (segment, kind, revision))",
    "CREATE TABLE IF NOT EXISTS marks (name TEXT PRIMARY KEY, value INTEGER NOT NULL)",
)
_ONE_KEY = "segment = ? AND kind = ? AND revision = ?"
_AMONG = "segment IN (SELECT value FROM json_each(?))"
_OF_A_KIND = f"SELECT segment, root, wrapped FROM keys WHERE {_AMONG} AND kind = ? AND revision = ?"


class KeyFile:
    def __init__(self, folder: Path):
        self.folder, self.place = folder, str(folder)
        self._database = folder / "keys.db"
        self._root_file = folder / "root.key"

    def exists(self) -> bool:
        return self._root_file.exists()

    def remove(self) -> None:
        """The root key first, since nothing else opens without it."""
        self._root_file.unlink(missing_ok=True)
        for path in self.folder.iterdir():
            path.unlink()
        self.folder.rmdir()

    def set_aside(self) -> list[Path]:
        """Damaged files that a merge replaced. Newer keys may be salvaged from them, and no erasure reaches them."""
        return sorted(self.folder.glob(f"*{_SET_ASIDE}"))

    def create(self) -> None:
        self.merge([new_key()], [])

    def put(self, keys: Mapping[KeyId, bytes]) -> None:
        with self._open(write=True) as db:
            newest, root = next(iter(self._roots().items()))
            rows = [(*key_id, newest, seal(root, key, context(*key_id))) for key_id, key in keys.items()]
            db.executemany("INSERT INTO keys VALUES (?, ?, ?, ?, ?)", rows)

    def get(self, key_ids: Iterable[KeyId]) -> dict[KeyId, bytes]:
        alike: dict[tuple[str, int], dict[int, KeyId]] = defaultdict(dict)
        for key_id in key_ids:
            alike[key_id[1:]][key_id.segment] = key_id
        with self._open(write=False) as db:
            rows = [
                WrappedKey(wanted[segment], root, wrapped)
                for (kind, revision), wanted in alike.items()
                for segment, root, wrapped in db.execute(_OF_A_KIND, (json.dumps(list(wanted)), kind, revision))
            ]
            roots = self._roots()  # inside the transaction, so that a rotation cannot come between
        return {row.id: key for row in rows if (key := unwrap(row, roots)) is not None}

    def ids(self, segments: Iterable[int]) -> dict[KeyId, bool]:
        query = f"SELECT segment, kind, revision, root FROM keys WHERE {_AMONG}"
        with self._open(write=False) as db:
            return {KeyId(*row[:3]): row[3] != _DESTROYED for row in db.execute(query, (json.dumps(list(segments)),))}

    def destroy(self, key_ids: Iterable[KeyId]) -> None:
        with self._open(write=True) as db:
            db.executemany(
                f"UPDATE keys SET root = zeroblob(8), wrapped = zeroblob(length(wrapped)) WHERE {_ONE_KEY}", key_ids
            )

    def mark(self, name: str) -> int:
        with self._open(write=False) as db:
            row = db.execute("SELECT value FROM marks WHERE name = ?", (name,)).fetchone()
        return int(row[0]) if row else 0

    def set_mark(self, name: str, value: int) -> None:
        with self._open(write=True) as db:
            db.execute("REPLACE INTO marks VALUES (?, ?)", (name, value))

    def rotating(self) -> bool:
        return len(self._roots()) > 1

    def start_rotation(self) -> None:
        with self._open(write=True):
            self._write_roots([new_key(), *self._roots().values()])

    def finish_rotation(self) -> int:
        rewrapped = after = 0
        while True:
            with self._open(write=True) as db:
                roots = self._roots()
                newest, root = next(iter(roots.items()))
                query = "SELECT rowid, * FROM keys WHERE rowid > ? AND root NOT IN (?, ?) ORDER BY rowid LIMIT ?"
                rows = db.execute(query, (after, newest, _DESTROYED, _ROTATION_BATCH)).fetchall()
                if not rows:
                    used = _roots_in_use(db)
                    self._write_roots([key for key_id, key in roots.items() if key_id == newest or key_id in used])
                    return rewrapped
                for after, *row in rows:
                    if (key := unwrap(old := _wrapped(row), roots)) is not None:
                        wrapped = seal(root, key, context(*old.id))
                        db.execute("UPDATE keys SET root = ?, wrapped = ? WHERE rowid = ?", (newest, wrapped, after))
                        rewrapped += 1

    def dump(self) -> tuple[list[bytes], list[WrappedKey]]:
        with self._open(write=False) as db:
            rows = db.execute("SELECT * FROM keys WHERE root != ?", (_DESTROYED,))
            return list(self._roots().values()), [_wrapped(row) for row in rows]

    def merge(self, roots: list[bytes], rows: Iterable[WrappedKey]) -> int:
        files.private_folder(self.folder)
        self._set_aside_unreadable()
        files.create_private(self._database)
        with self._open(write=True) as db:
            for statement in _SCHEMA:
                db.execute(statement)
            self._write_roots([*(self._roots().values() if self._root_file.exists() else ()), *roots])
            known = self._roots()
            added = 0
            for row in rows:
                held = db.execute(f"SELECT * FROM keys WHERE {_ONE_KEY}", row.id).fetchone()
                if held is None:
                    db.execute("INSERT INTO keys VALUES (?, ?, ?, ?, ?)", (*row.id, row.root, row.wrapped))
                elif held[3] != _DESTROYED and unwrap(_wrapped(held), known) is None:
                    db.execute(f"UPDATE keys SET root = ?, wrapped = ? WHERE {_ONE_KEY}", (*row[1:], *row.id))
                else:
                    continue
                added += 1
            db.execute("REPLACE INTO marks VALUES (?, 0)", (SHREDDED,))
        return added

    def _set_aside_unreadable(self) -> None:
        """A root key that wraps nothing in the store is not this ledger's, and must not become its root."""
        used: set[bytes] = set()
        try:
            with self._open(write=False) as db:
                used = _roots_in_use(db)
        except KeyMissing:
            _set_aside(self._database)
        try:
            if used and not used & self._roots().keys():
                _set_aside(self._root_file)
            self._roots()
        except KeyMissing:
            _set_aside(self._root_file)

    @contextmanager
    def _open(self, *, write: bool) -> Iterator[sqlite3.Connection]:
        if not self._database.exists():
            raise KeyMissing(f"The key store {self._database} is missing.", RESTORE_KEYS)
        try:
            with files.transaction(self._database, write=write) as db:
                yield db
        except sqlite3.Error as error:
            if files.means_damage(error):
                raise KeyMissing(f"The key store {self._database} is unreadable: {error}.", RESTORE_KEYS) from error
            raise StorageFailure(f"The key store {self._database} failed: {error}.", files.advice(error)) from error

    def _roots(self) -> dict[bytes, bytes]:
        """Root keys by id, the newest first. There is more than one only during a rotation."""
        try:
            keys = [bytes.fromhex(line) for line in self._root_file.read_text("ascii").split()]
        except (OSError, ValueError):
            keys = []
        if not keys or any(len(key) != KEY_BYTES for key in keys):
            raise KeyMissing(f"The root key {self._root_file} is missing or unreadable.", RESTORE_KEYS)
        return {root_id(key): key for key in keys}

    def _write_roots(self, keys: list[bytes]) -> None:
        for leftover in self.folder.glob(".root.key.*"):  # of a write that was killed; it holds root keys
            leftover.unlink()
        files.write_private(self._root_file, "".join(f"{key.hex()}\n" for key in dict.fromkeys(keys)).encode())


def _roots_in_use(db: sqlite3.Connection) -> set[bytes]:
    return {row[0] for row in db.execute("SELECT DISTINCT root FROM keys")} - {_DESTROYED}


def _set_aside(path: Path) -> None:
    if path.exists():
        path.replace(path.with_suffix(_SET_ASIDE))


def _wrapped(row: Iterable[object]) -> WrappedKey:
    segment, kind, revision, root, wrapped = row
    return WrappedKey(KeyId(segment, kind, revision), root, wrapped)  # type: ignore[arg-type]
