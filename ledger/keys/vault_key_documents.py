"""Where each key's entry is kept among Vault's KV documents. Nothing here wraps or opens a key.

A document holds the first keys of a run of segments. Erasing single events gives a segment revised keys, which are
far larger, so they have a document of their own; the run's document first notes that there is one.

    keys/0           {"7.source.0": "destroyed", "8.source.0": "vault:v1:...", "7": "revised", ...}
    keys/7.revised   {"7.source.1": "vault:v1:...", ...}
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

from sourcekeep.errors import StorageFailure
from sourcekeep.ledger.keys.keystore import KeyId
from sourcekeep.ledger.keys.vault import Document, Vault

# By key, the wrapped key or a note of what became of it.
Entries = dict[KeyId, str]
# Takes a key's id and its present entry, if it has one, and returns its new entry.
EntryChange = Callable[[KeyId, str | None], str]

_REVISED = "revised"
_SEGMENTS_IN_A_RUN = 128


class KeyDocuments:
    """Reads and changes the entries of one ledger's keys."""

    def __init__(self, vault: Vault):
        self._vault = vault

    def all_paths(self) -> list[str]:
        """Return the path of every document of keys."""
        paths = [f"keys/{name}" for name in self._vault.names("keys")]
        if _run_path(0) not in paths:  # every ledger has it
            raise StorageFailure(f"{self._vault.name} did not list this ledger's keys.", "try again")
        return paths

    def read_paths(self, paths: Iterable[str]) -> Entries:
        """Return all the entries in these documents."""
        return _entries_in(self._read_together(paths))

    def read_keys(self, key_ids: Iterable[KeyId]) -> Entries:
        """Return the entries of these keys. A key that never existed has none."""
        wanted = set(key_ids)
        entries = self.read_paths({_path(key_id) for key_id in wanted})
        return {key_id: entry for key_id, entry in entries.items() if key_id in wanted}

    def read_segments(self, segments: Iterable[int]) -> Entries:
        """Return the entries of all the keys that these segments ever had."""
        wanted = set(segments)
        runs = self._read_together({_run_path(segment) for segment in wanted})
        revised_paths = [_revised_path(segment) for segment in wanted if str(segment) in runs]
        entries = _entries_in(runs) | self.read_paths(revised_paths)
        return {key_id: entry for key_id, entry in entries.items() if key_id.segment in wanted}

    def update(self, key_ids: Iterable[KeyId], change: EntryChange) -> dict[str, int]:
        """Change the entry of each key. Return, by path, the version of each document that has the change."""
        ids_by_path: dict[str, list[KeyId]] = defaultdict(list)
        notes_by_path: dict[str, Document] = defaultdict(dict)
        for key_id in key_ids:
            ids_by_path[_path(key_id)].append(key_id)
            if key_id.revision:
                notes = notes_by_path[_run_path(key_id.segment)]
                notes[str(key_id.segment)] = _REVISED

        def write_notes(path: str) -> None:
            self._vault.update(path, lambda document: document | notes_by_path[path])

        def write_entries(path: str) -> int:
            return self._vault.update(path, lambda document: _changed(document, ids_by_path[path], change))

        # The notes go first, so that there is never a revised key which read_segments does not find.
        self._vault.in_parallel(write_notes, notes_by_path)
        versions = self._vault.in_parallel(write_entries, ids_by_path)
        return dict(zip(ids_by_path, versions, strict=True))

    def _read_together(self, paths: Iterable[str]) -> Document:
        together: Document = {}
        for document in self._vault.in_parallel(self._vault.read, paths):
            together.update(document)
        return together


def _changed(document: Document, key_ids: Iterable[KeyId], change: EntryChange) -> Document:
    changed = dict(document)
    for key_id in key_ids:
        name = _entry_name(key_id)
        changed[name] = change(key_id, document.get(name))
    return changed


def _entries_in(document: Document) -> Entries:
    return {_parse_entry_name(name): entry for name, entry in document.items() if entry != _REVISED}


def _entry_name(key_id: KeyId) -> str:
    return f"{key_id.segment}.{key_id.kind}.{key_id.revision}"


def _parse_entry_name(name: str) -> KeyId:
    segment, kind, revision = name.split(".")
    return KeyId(int(segment), kind, int(revision))


def _path(key_id: KeyId) -> str:
    if key_id.revision:
        return _revised_path(key_id.segment)
    return _run_path(key_id.segment)


def _run_path(segment: int) -> str:
    return f"keys/{segment // _SEGMENTS_IN_A_RUN}"


def _revised_path(segment: int) -> str:
    return f"keys/{segment}.revised"
