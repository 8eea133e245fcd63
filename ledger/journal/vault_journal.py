"""A journal's entries in Vault, beside the keys, so that every replica shares them."""

from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any

from sourcekeep.ledger.base.batching import batches
from sourcekeep.ledger.journal.journal import Entry
from sourcekeep.ledger.keys.vault import Document, Vault

_HEAD = "journal/head/0"
# Vault's own storage refuses a document over 1 MiB.
_LARGEST_INLINE, _PART = 16 << 10, 400 << 10
_RUN_BITS = 5
# A hold's release removes its names and its reason. A generation is large until it is pruned.
_FORGETFUL = ("holds", "generations")
# Hex digits of a hash; 3 for other kinds. Every deletion reads all of the holds, so they have fewer documents.
_SPREAD = {"head": 0, "holds": 2, "deletions": 4}


class VaultJournal:
    def __init__(self, vault: Vault):
        self._vault = vault

    def exists(self) -> bool:
        return True  # one that was lost has no head, which its reader notices

    def create(self) -> None:
        """Its documents are made as they are written."""

    def merge(self, entries: Iterable[Entry]) -> None:
        groups = defaultdict(list)
        for entry in entries:
            groups[_path(entry.kind, entry.id)].append(entry)

        def update(path: str) -> None:
            new = {entry.id: self._stored(entry) for entry in groups[path]}

            def merged(held: Document) -> Document:
                return held | {key: value for key, value in new.items() if key not in held or value[0] >= held[key][0]}

            version = self._vault.update(path, merged)
            if (kind := groups[path][0].kind) in _FORGETFUL:
                self._forget_earlier(kind, path, version, new)

        self._vault.each(update, groups.keys() - {_HEAD})
        self._vault.each(update, groups.keys() & {_HEAD})

    def entries(self, kind: str | None = None, ids: list[str] | None = None) -> Iterator[Entry]:
        wanted = None if ids is None else set(ids)
        for each in [kind] if kind else [name.rstrip("/") for name in self._vault.names("journal")]:
            for paths in batches(self._paths(each, wanted), 64):
                for document in self._vault.each(self._vault.read, paths):
                    found = (pair for pair in document.items() if wanted is None or pair[0] in wanted)
                    yield from (self._entry(each, key, value) for key, value in found)

    def _paths(self, kind: str, ids: set[str] | None) -> list[str]:
        if kind == "head" or ids is not None:
            return sorted({_path(kind, key) for key in ([""] if ids is None else ids)})
        return [f"journal/{kind}/{name}" for name in self._vault.names(f"journal/{kind}")]

    def _stored(self, entry: Entry) -> list[Any]:
        """Its version, then its value or, if that is large, the names of its parts."""
        text = b64encode(entry.sealed).decode()
        if len(text) <= _LARGEST_INLINE:
            return [entry.version, text]
        parts = [text[at : at + _PART] for at in range(0, len(text), _PART)]
        return [entry.version, [self._store_part(_parts(entry.kind, entry.id), part) for part in parts]]

    def _store_part(self, folder: str, part: str) -> str:
        name = _digest(part)
        self._vault.update(f"{folder}/{name}", lambda _: {"part": part})
        return name

    def _forget_earlier(self, kind: str, path: str, version: int, keys: Iterable[str]) -> None:
        """Safe to repeat, as it is after an interruption, since the head is written later."""
        self._vault.forget_before(path, version)
        held = self._vault.read(path)
        for folder in (_parts(kind, key) for key in keys if isinstance(held[key][1], str)):
            for name in self._vault.names(folder):
                emptied = self._vault.update(f"{folder}/{name}", lambda _: {})
                self._vault.forget_before(f"{folder}/{name}", emptied)

    def _entry(self, kind: str, key: str, stored: list[Any]) -> Entry:
        version, value = stored
        if isinstance(value, list):
            parts = [self._vault.read(f"{_parts(kind, key)}/{name}").get("part", "") for name in value]
            if not all(parts) and (newer := self._vault.read(_path(kind, key)).get(key, stored)) != stored:
                return self._entry(kind, key, newer)  # its parts were forgotten since it was read
            value = "".join(parts)
        return Entry(kind, key, version, b64decode(value))


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()


def _parts(kind: str, key: str) -> str:
    """The folder of the parts of all of an entry's versions."""
    return f"parts/{kind}/{_digest(key)[:32]}"


def _path(kind: str, key: str) -> str:
    """Segments that were made together change together, so they share a document."""
    if kind == "segments":
        return f"journal/segments/{int(key) >> _RUN_BITS}"
    return f"journal/{kind}/{_digest(key)[: _SPREAD.get(kind, 3)] or 0}"
