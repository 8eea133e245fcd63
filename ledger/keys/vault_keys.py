"""Keys in Vault. The root key never leaves its transit mount; the keys that it wraps are kept in KV documents.

A document holds the first keys of a run of segments. Erasing single events gives a segment revised keys, which are
far larger, so they have a document of their own; the run's document first notes that there is one.

Destroying a key takes three steps: replace it by a note that it is condemned, destroy the document's earlier
versions, and only then record that it is gone.
"""

from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from sourcekeep.errors import KeyMissing, StorageFailure
from sourcekeep.ledger.base.batching import batches
from sourcekeep.ledger.keys.keystore import RESTORE_KEYS, SHREDDED, KeyId, WrappedKey, root_id, unwrap
from sourcekeep.ledger.keys.sealing import context, new_key, seal
from sourcekeep.ledger.keys.vault import Document, Vault

_CONDEMNED, _DESTROYED, _REVISED = "condemned", "destroyed", "revised"
_RUN_BITS = 7


class VaultKeys:
    def __init__(self, vault: Vault):
        self._vault, self.place = vault, vault.name

    def create(self) -> None:
        self._vault.transit("keys", type="aes256-gcm96")

    def put(self, keys: Mapping[KeyId, bytes]) -> None:
        wrapped = self._wrap(keys)

        def add(key_id: KeyId, held: str | None) -> str:
            if held not in (None, wrapped[key_id]):
                raise StorageFailure("The key store has a key of that id already.", "try again")
            return wrapped[key_id]

        self._change(keys, add)

    def get(self, key_ids: Iterable[KeyId]) -> dict[KeyId, bytes]:
        wanted = set(key_ids)
        return self._unwrap({key_id: held for key_id, held in self._held(_paths(wanted)).items() if key_id in wanted})

    def ids(self, segments: Iterable[int]) -> dict[KeyId, bool]:
        wanted = set(segments)
        runs = self._entries(set(map(_run_path, wanted)))
        held = _keys_in(runs) | self._held(_revised_path(each) for each in wanted if str(each) in runs)
        return {key_id: value != _DESTROYED for key_id, value in held.items() if key_id.segment in wanted}

    def destroy(self, key_ids: Iterable[KeyId]) -> None:
        wanted = set(key_ids)
        written = self._change(wanted, lambda key_id, held: _DESTROYED if held == _DESTROYED else _CONDEMNED)
        self._vault.each(lambda path: self._vault.forget_before(path, written[path]), written)
        self._change(wanted, lambda key_id, held: _DESTROYED)

    def mark(self, name: str) -> int:
        return int(self._vault.read("marks").get(name, 0))

    def set_mark(self, name: str, value: int) -> None:
        self._vault.update("marks", lambda marks: marks | {name: value})

    def rotating(self) -> bool:
        root = self._root()
        return bool(root["min_available_version"] < root["latest_version"] > 1)

    def start_rotation(self) -> None:
        self._vault.transit("keys", "rotate")

    def finish_rotation(self) -> int:
        newest, rewrapped = self._root()["latest_version"], 0
        for old in self._older_than(newest):
            new = self._batch("rewrap", "ciphertext", old, "ciphertext")
            self._replace(old, new)
            rewrapped += len(new)
        # Trimming cannot be undone, so all is read back first. A key that opens under no root loses nothing by it.
        if any(self._batch("decrypt", "ciphertext", old, "plaintext") for old in self._older_than(newest)):
            raise StorageFailure(
                f"{self.place} did not rewrap every key, so the old root key was kept.", "sourcekeep keys rotate"
            )
        self._vault.transit("keys", "config", min_decryption_version=newest, min_encryption_version=newest)
        self._vault.transit("keys", "trim", min_available_version=newest)
        return rewrapped

    def dump(self) -> tuple[list[bytes], list[WrappedKey]]:
        root, keys = new_key(), self._unwrap(self._held(self._all_paths()))
        return [root], [WrappedKey(each, root_id(root), seal(root, key, context(*each))) for each, key in keys.items()]

    def merge(self, roots: list[bytes], rows: Iterable[WrappedKey]) -> int:
        if self._vault.root() is None:
            self.create()
        self.set_mark(SHREDDED, 0)
        by_id, added = {root_id(root): root for root in roots}, 0
        for batch in batches(sorted(rows), 4000):
            keys = {row.id: key for row in batch if (key := unwrap(row, by_id))}
            held = self._held(_paths(keys))
            kept = {key_id for key_id, value in held.items() if not _is_key(value)} | self._unwrap(held).keys()
            new = self._wrap({key_id: key for key_id, key in keys.items() if key_id not in kept})
            self._replace(held, new)
            added += len(new)
        self.set_mark(SHREDDED, 0)
        return added

    def _root(self) -> Document:
        if (root := self._vault.root()) is None:
            raise KeyMissing(f"{self.place} has no root key for this ledger.", RESTORE_KEYS)
        return root

    def _older_than(self, version: int) -> Iterator[dict[KeyId, str]]:
        """In batches, the keys that an earlier version of the root key wraps."""
        for paths in batches(self._all_paths(), 32):
            held = self._held(paths)
            yield {each: value for each, value in held.items() if _is_key(value) and _root_version(value) < version}

    def _wrap(self, keys: Mapping[KeyId, bytes]) -> dict[KeyId, str]:
        """Each is wrapped with its id, so that none can be put in another's place."""
        self._root()  # Vault would make a new one without a word
        plain = {key_id: b64encode(context(*key_id) + key).decode() for key_id, key in keys.items()}
        if len(wrapped := self._batch("encrypt", "plaintext", plain, "ciphertext")) < len(keys):
            raise StorageFailure(f"{self.place} did not wrap every key.", "try again")
        return wrapped

    def _unwrap(self, held: Mapping[KeyId, str], *, again: bool = True) -> dict[KeyId, bytes]:
        wrapped = {key_id: value for key_id, value in held.items() if _is_key(value)}
        plain = {
            key_id: b64decode(value)
            for key_id, value in self._batch("decrypt", "ciphertext", wrapped, "plaintext").items()
        }
        keys = {
            each: value.removeprefix(context(*each))
            for each, value in plain.items()
            if value.startswith(context(*each))
        }
        if again and (unopened := wrapped.keys() - keys.keys()):  # a rotation may have ended since they were read
            held = self._held(_paths(unopened))
            keys |= self._unwrap({key_id: held.get(key_id, "") for key_id in unopened}, again=False)
        return keys

    def _batch(self, operation: str, given: str, values: Mapping[KeyId, str], taken: str) -> dict[KeyId, str]:
        """The results of those that did not fail."""
        results: dict[KeyId, str] = {}
        for batch in batches(values, 1000):
            answers = self._vault.transit_batch(operation, [{given: values[key_id]} for key_id in batch])
            results |= {
                key_id: answer[taken] for key_id, answer in zip(batch, answers, strict=True) if answer.get(taken)
            }
        return results

    def _held(self, paths: Iterable[str]) -> dict[KeyId, str]:
        return _keys_in(self._entries(paths))

    def _entries(self, paths: Iterable[str]) -> Document:
        documents = self._vault.each(self._vault.read, paths)
        return {name: value for document in documents for name, value in document.items()}

    def _replace(self, old: Mapping[KeyId, str], new: Mapping[KeyId, str]) -> None:
        """One that has changed since it was read, as by its destruction, is left as it is."""
        self._change(new, lambda key_id, held: new[key_id] if held in (None, old.get(key_id)) else str(held))

    def _change(self, key_ids: Iterable[KeyId], change: Callable[[KeyId, str | None], str]) -> dict[str, int]:
        """Gives, by path, the version of each document that has the change."""
        groups = defaultdict(list)
        notes: dict[str, Document] = defaultdict(dict)
        for key_id in key_ids:
            groups[_path(key_id)].append(key_id)
            if key_id.revision:
                notes[_run_path(key_id.segment)][str(key_id.segment)] = _REVISED

        def update(path: str) -> int:
            def changed(held: Document) -> Document:
                return held | {_name(key_id): change(key_id, held.get(_name(key_id))) for key_id in groups[path]}

            return self._vault.update(path, changed)

        self._vault.each(lambda path: self._vault.update(path, lambda held: held | notes[path]), notes)
        return dict(zip(groups, self._vault.each(update, groups), strict=True))

    def _all_paths(self) -> list[str]:
        paths = [f"keys/{name}" for name in self._vault.names("keys")]
        if _run_path(0) not in paths:  # every ledger has it
            raise StorageFailure(f"{self.place} did not list this ledger's keys.", "try again")
        return paths


def _is_key(value: str) -> bool:
    return value.startswith("vault:")


def _root_version(wrapped: str) -> int:
    return int(wrapped.split(":")[1].removeprefix("v"))


def _run_path(segment: int) -> str:
    return f"keys/{segment >> _RUN_BITS}"


def _revised_path(segment: int) -> str:
    return f"keys/{segment}.revised"


def _path(key_id: KeyId) -> str:
    return _revised_path(key_id.segment) if key_id.revision else _run_path(key_id.segment)


def _paths(key_ids: Iterable[KeyId]) -> set[str]:
    return set(map(_path, key_ids))


def _keys_in(entries: Document) -> dict[KeyId, str]:
    return {_key_id(name): value for name, value in entries.items() if value != _REVISED}


def _name(key_id: KeyId) -> str:
    return ".".join(map(str, key_id))


def _key_id(name: str) -> KeyId:
    segment, kind, revision = name.split(".")
    return KeyId(int(segment), kind, int(revision))
