"""A journal's entries in Vault, beside the keys, so that every replica shares them.

Entries are spread over documents by their kind and id. A large entry is cut into parts, each in its own document.

    journal/KIND/GROUP      {id: [version, sealed value in base64]}, or {id: [version, [names of its parts]]}
    parts/KIND/HASH/NAME    {"part": a piece of that base64}
"""

import time
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from hashlib import sha256
from typing import Any

from sourcekeep.ledger.base.batching import batches
from sourcekeep.ledger.journal.journal import HEAD_KIND, Entry
from sourcekeep.ledger.keys.vault import Document, Vault, Versioned

_StoredEntry = list[Any]  # the version, then the value or the names of its parts

_HEAD_PATH = "journal/head/0"
# Vault's own storage refuses a document over 1 MiB.
_LARGEST_INLINE_BYTES = 16 * 1024
_PART_BYTES = 400 * 1024
_DOCUMENTS_A_READ = 64
_SEGMENTS_A_DOCUMENT = 32
_FRESH_SECONDS = 1.0  # In longer than that, Vault might be restored, and give a version's number to other content.
# The kinds whose earlier versions are destroyed.
# A hold's release removes its names and its reason. A generation is large until it is pruned.
_KINDS_WITHOUT_HISTORY = ("holds", "generations")
# How many hex digits of its id's hash name an entry's document.
# Every deletion reads all of the holds, so they have fewer documents.
_GROUP_DIGITS = {"holds": 2, "deletions": 4}
_USUAL_GROUP_DIGITS = 3


class _JustRead:
    """The documents that were read a moment ago. A write checks the very entries that it then replaces.

    They only save a merge its reading, which Vault's check-and-set makes safe. No reader is ever given one.
    """

    def __init__(self) -> None:
        self._by_path: dict[str, tuple[Versioned, float]] = {}

    def note(self, path: str, versioned: Versioned) -> None:
        if len(self._by_path) >= _DOCUMENTS_A_READ:
            self._by_path.clear()
        self._by_path[path] = versioned, time.monotonic()

    def take(self, path: str) -> Versioned | None:
        versioned, read_at = self._by_path.pop(path, (None, 0.0))
        if time.monotonic() - read_at > _FRESH_SECONDS:
            return None
        return versioned


class VaultJournal:
    """A journal's shelf in Vault. Shelf says what its methods do."""

    def __init__(self, vault: Vault):
        self._vault = vault
        self._just_read = _JustRead()

    def exists(self) -> bool:
        return True  # one that was lost has no head, which its reader notices

    def create(self) -> None:
        """Do nothing, since each document is made when it is first written."""

    def merge(self, entries: Iterable[Entry]) -> None:
        entries_by_path = defaultdict(list)
        for entry in entries:
            entries_by_path[_path(entry.kind, entry.id)].append(entry)
        heads = entries_by_path.pop(_HEAD_PATH, None)

        self._vault.in_parallel(lambda path: self._merge_document(path, entries_by_path[path]), entries_by_path)
        if heads:  # last, since it vouches for the others
            self._merge_document(_HEAD_PATH, heads)

    def entries(self, kind: str | None = None, ids: list[str] | None = None) -> Iterator[Entry]:
        if not kind:
            for folder in self._vault.names("journal"):
                yield from self.entries(folder.rstrip("/"), ids)
            return
        wanted = set(ids or ())
        for document in self._read_documents(kind, ids):
            for entry_id, stored in document.items():
                if ids is None or entry_id in wanted:
                    yield self._load(kind, entry_id, stored)

    # Writing

    def _merge_document(self, path: str, entries: list[Entry]) -> None:
        """Merge entries that all belong in this document, and so are all of one kind."""
        incoming = {entry.id: self._prepare(entry) for entry in entries}
        just_read = self._just_read.take(path)
        keep_higher_versions = partial(_keep_higher_versions, incoming=incoming)
        version = self._vault.update(path, keep_higher_versions, just_read, busy=True)
        kind = entries[0].kind
        if kind in _KINDS_WITHOUT_HISTORY:
            # If this is interrupted it is repeated, since the head is written later.
            self._vault.destroy_versions_before(path, version)
            self._destroy_unused_parts(kind, path, incoming)

    def _prepare(self, entry: Entry) -> _StoredEntry:
        """Return an entry as its document will hold it. If it is large, write its parts first."""
        text = b64encode(entry.sealed).decode()
        if len(text) <= _LARGEST_INLINE_BYTES:
            return [entry.version, text]
        folder = _parts_folder(entry.kind, entry.id)
        part_names = []
        for start in range(0, len(text), _PART_BYTES):
            part = text[start : start + _PART_BYTES]
            part_names.append(self._write_part(folder, part))
        return [entry.version, part_names]

    def _write_part(self, folder: str, part: str) -> str:
        """Store a part under its own hash, and return that name."""
        name = _hash(part)
        self._vault.update(f"{folder}/{name}", lambda _: {"part": part})
        return name

    def _destroy_unused_parts(self, kind: str, path: str, entry_ids: Iterable[str]) -> None:
        """Destroy all the parts of those of these entries that are now small enough to need none."""
        document = self._vault.read(path)
        for entry_id in entry_ids:
            _, value = document[entry_id]
            if isinstance(value, list):
                continue
            folder = _parts_folder(kind, entry_id)
            for name in self._vault.names(folder):
                part_path = f"{folder}/{name}"
                empty_version = self._vault.update(part_path, lambda _: {})
                self._vault.destroy_versions_before(part_path, empty_version)

    # Reading

    def _read_documents(self, kind: str, ids: list[str] | None) -> Iterator[Document]:
        for paths in batches(self._list_paths(kind, ids), _DOCUMENTS_A_READ):
            yield from self._vault.in_parallel(self._read_document, paths)

    def _read_document(self, path: str) -> Document:
        versioned = self._vault.read_versioned(path)
        self._just_read.note(path, versioned)
        return versioned.document

    def _list_paths(self, kind: str, ids: list[str] | None) -> list[str]:
        if ids is not None:
            return sorted({_path(kind, entry_id) for entry_id in ids})
        if kind == HEAD_KIND:
            return [_HEAD_PATH]
        folder = f"journal/{kind}"
        return [f"{folder}/{name}" for name in self._vault.names(folder)]

    def _load(self, kind: str, entry_id: str, stored: _StoredEntry) -> Entry:
        """Return the entry that a document holds, reading its parts if it has any."""
        version, value = stored
        if not isinstance(value, list):
            return Entry(kind, entry_id, version, b64decode(value))

        folder = _parts_folder(kind, entry_id)
        parts = [self._vault.read(f"{folder}/{name}").get("part", "") for name in value]
        if not all(parts):  # a newer version may have destroyed them since the document was read
            document = self._vault.read(_path(kind, entry_id))
            latest = document.get(entry_id, stored)
            if latest != stored:
                return self._load(kind, entry_id, latest)
        return Entry(kind, entry_id, version, b64decode("".join(parts)))


def _keep_higher_versions(document: Document, incoming: dict[str, _StoredEntry]) -> Document:
    merged = dict(document)
    for entry_id, stored in incoming.items():
        present = document.get(entry_id)
        if present is None or _version(stored) >= _version(present):
            merged[entry_id] = stored
    return merged


def _version(stored: _StoredEntry) -> int:
    return int(stored[0])


def _path(kind: str, entry_id: str) -> str:
    """Return the path of the document that holds an entry."""
    if kind == HEAD_KIND:
        return _HEAD_PATH
    if kind == "segments":  # those that were made together change together, so they share a document
        return f"journal/segments/{int(entry_id) // _SEGMENTS_A_DOCUMENT}"
    digits = _GROUP_DIGITS.get(kind, _USUAL_GROUP_DIGITS)
    return f"journal/{kind}/{_hash(entry_id)[:digits]}"


def _parts_folder(kind: str, entry_id: str) -> str:
    """Return the folder that holds the parts of all of an entry's versions."""
    return f"parts/{kind}/{_hash(entry_id)[:32]}"


def _hash(text: str) -> str:
    return sha256(text.encode()).hexdigest()
