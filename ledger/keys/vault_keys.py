"""The key store for replicas: keys in Vault.

The root key never leaves Vault's transit mount. The keys that it wraps are kept in KV documents, as
vault_key_documents.py lays them out. A key's entry there goes through three states, and never back:

    "vault:v1:..."   the key, wrapped by that version of the root key
    "condemned"      the key is gone from the document's latest version, but may be in an earlier one
    "destroyed"      no version holds the key
"""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping

from sourcekeep.errors import KeyMissing, StorageFailure
from sourcekeep.ledger.base.batching import batches
from sourcekeep.ledger.keys.keystore import (
    RESTORE_KEYS,
    SHREDDED_MARK,
    KeyDump,
    KeyId,
    WrappedKey,
    root_id,
    unwrap_all,
    wrap,
)
from sourcekeep.ledger.keys.sealing import context, new_key
from sourcekeep.ledger.keys.vault import Document, Vault
from sourcekeep.ledger.keys.vault_key_documents import Entries, KeyDocuments

_CONDEMNED = "condemned"
_DESTROYED = "destroyed"
_MARKS_PATH = "marks"
_KEYS_A_REQUEST = 1000
_KEYS_A_MERGE = 4000
_DOCUMENTS_A_REWRAP = 32

# For each operation of the transit mount, the field that it takes and the field that it answers with.
_TRANSIT_FIELDS = {
    "encrypt": ("plaintext", "ciphertext"),
    "decrypt": ("ciphertext", "plaintext"),
    "rewrap": ("ciphertext", "ciphertext"),
}


class VaultKeys:
    """A key store in Vault. KeyStore says what its methods do."""

    def __init__(self, vault: Vault):
        self.place = vault.name
        self._vault = vault
        self._documents = KeyDocuments(vault)

    # The life of a key

    def create(self) -> None:
        self._vault.transit("keys", type="aes256-gcm96")

    def put(self, keys: Mapping[KeyId, bytes]) -> None:
        wrapped = self._wrap(keys)

        def add(key_id: KeyId, present: str | None) -> str:
            if present is not None and present != wrapped[key_id]:
                raise StorageFailure("The key store has a key of that id already.", "try again")
            return wrapped[key_id]

        self._documents.update(keys, add)

    def get(self, key_ids: Iterable[KeyId]) -> dict[KeyId, bytes]:
        return self._unwrap(self._documents.read_keys(key_ids))

    def ids(self, segments: Iterable[int]) -> dict[KeyId, bool]:
        # A condemned key counts as existing, since an earlier version of its document may hold it.
        entries = self._documents.read_segments(segments)
        return {key_id: entry != _DESTROYED for key_id, entry in entries.items()}

    def destroy(self, key_ids: Iterable[KeyId]) -> None:
        """Destroy keys in three steps. Overwriting is not enough, since Vault keeps a document's earlier versions."""
        key_ids = set(key_ids)

        # 1. Replace each key by a note that it is condemned.
        version_by_path = self._documents.update(key_ids, _condemn)

        # 2. Destroy the earlier versions of those documents, and read back that they are gone.
        def destroy_earlier_versions(path: str) -> None:
            self._vault.destroy_versions_before(path, version_by_path[path])

        self._vault.in_parallel(destroy_earlier_versions, version_by_path)

        # 3. Only now record that the keys are gone.
        self._documents.update(key_ids, lambda key_id, present: _DESTROYED)

    # Marks

    def mark(self, name: str) -> int:
        marks = self._vault.read(_MARKS_PATH)
        return int(marks.get(name, 0))

    def set_mark(self, name: str, value: int) -> None:
        self._vault.update(_MARKS_PATH, lambda marks: marks | {name: value})

    # Rotating the root key

    def rotating(self) -> bool:
        root = self._require_root()
        newest: int = root["latest_version"]
        oldest: int = max(root["min_available_version"], 1)  # Vault says 0 until the first trim
        return oldest < newest

    def start_rotation(self) -> None:
        self._vault.transit("keys", "rotate")

    def finish_rotation(self) -> int:
        newest = self._require_root()["latest_version"]

        # 1. Rewrap every key under the newest version of the root key.
        rewrapped = 0
        for old in self._wrapped_before(newest):
            new = self._transit("rewrap", old)
            self._replace(old, new)
            rewrapped += len(new)

        # 2. Read all back, since the next step cannot be undone. A key that opens under no root loses nothing by it.
        for left_behind in self._wrapped_before(newest):
            if self._transit("decrypt", left_behind):
                raise StorageFailure(
                    f"{self.place} did not rewrap every key, so the old root key was kept.", "sourcekeep keys rotate"
                )

        # 3. Destroy the older versions of the root key.
        self._vault.transit("keys", "config", min_decryption_version=newest, min_encryption_version=newest)
        self._vault.transit("keys", "trim", min_available_version=newest)
        return rewrapped

    def _wrapped_before(self, version: int) -> Iterator[Entries]:
        """Yield, in batches, the keys that an earlier version of the root key wraps."""
        for paths in batches(self._documents.all_paths(), _DOCUMENTS_A_REWRAP):
            wrapped = _without_notes(self._documents.read_paths(paths))
            yield {key_id: entry for key_id, entry in wrapped.items() if _root_version(entry) < version}

    # Backing up and restoring

    def dump(self) -> KeyDump:
        """Return the keys wrapped under a new root key of the dump's own, since Vault's cannot leave it."""
        entries = self._documents.read_paths(self._documents.all_paths())
        keys = self._unwrap(entries)
        root = new_key()
        id_of_root = root_id(root)
        rows = [WrappedKey(key_id, id_of_root, wrap(key_id, key, root)) for key_id, key in keys.items()]
        return KeyDump(roots=[root], keys=rows)

    def merge(self, roots: list[bytes], rows: Iterable[WrappedKey]) -> int:
        if self._vault.root() is None:
            self.create()
        roots_by_id = {root_id(root): root for root in roots}
        # A merge is not one transaction here. So the mark is reset before it, in case it is interrupted,
        # and after it, in case a deletion moved the mark meanwhile.
        self.set_mark(SHREDDED_MARK, 0)
        added = 0
        for batch in batches(sorted(rows), _KEYS_A_MERGE):
            added += self._add_missing(unwrap_all(batch, roots_by_id))
        self.set_mark(SHREDDED_MARK, 0)
        return added

    def _add_missing(self, keys: Mapping[KeyId, bytes]) -> int:
        """Store those of the keys that are absent or damaged here, and return how many that was."""
        present = self._documents.read_keys(keys)
        deleted = {key_id for key_id, entry in present.items() if not _is_key(entry)}
        intact = self._unwrap(present)
        missing = {key_id: key for key_id, key in keys.items() if key_id not in deleted and key_id not in intact}
        self._replace(present, self._wrap(missing))
        return len(missing)

    def _replace(self, old: Entries, new: Entries) -> None:
        """Write the new entries. One that has changed since `old` was read, as by its destruction, is left as it is."""

        def replace(key_id: KeyId, present: str | None) -> str:
            if present is None or present == old.get(key_id):
                return new[key_id]
            return present

        self._documents.update(new, replace)

    # Wrapping and unwrapping

    def _wrap(self, keys: Mapping[KeyId, bytes]) -> Entries:
        """Wrap each key together with its id, so that none can be put in another's place."""
        self._require_root()  # Vault would make a new one without a word
        plaintexts = {}
        for key_id, key in keys.items():
            plaintexts[key_id] = b64encode(context(*key_id) + key).decode()
        wrapped = self._transit("encrypt", plaintexts)
        if len(wrapped) < len(keys):
            raise StorageFailure(f"{self.place} did not wrap every key.", "try again")
        return wrapped

    def _unwrap(self, entries: Entries) -> dict[KeyId, bytes]:
        """Return the keys in these entries that open."""
        wrapped = _without_notes(entries)
        keys = self._decrypt(wrapped)
        unopened = wrapped.keys() - keys.keys()
        if unopened:  # a rotation may have ended since they were read
            read_again = self._documents.read_keys(unopened)
            keys |= self._decrypt(_without_notes(read_again))
        return keys

    def _decrypt(self, wrapped: Entries) -> dict[KeyId, bytes]:
        """Return the keys that Vault decrypts, and that were wrapped with the id under which they are stored."""
        keys = {}
        for key_id, encoded in self._transit("decrypt", wrapped).items():
            plaintext = b64decode(encoded)
            identity = context(*key_id)
            if plaintext.startswith(identity):
                keys[key_id] = plaintext.removeprefix(identity)
        return keys

    def _transit(self, operation: str, values: Mapping[KeyId, str]) -> dict[KeyId, str]:
        """Have Vault encrypt, decrypt or rewrap each value. Return the results of those that did not fail."""
        input_field, result_field = _TRANSIT_FIELDS[operation]
        results = {}
        for key_ids in batches(values, _KEYS_A_REQUEST):
            inputs = [{input_field: values[key_id]} for key_id in key_ids]
            answers = self._vault.transit_batch(operation, inputs)
            for key_id, answer in zip(key_ids, answers, strict=True):
                if answer.get(result_field):
                    results[key_id] = answer[result_field]
        return results

    def _require_root(self) -> Document:
        root = self._vault.root()
        if root is None:
            raise KeyMissing(f"{self.place} has no root key for this ledger.", RESTORE_KEYS)
        return root


def _condemn(key_id: KeyId, present: str | None) -> str:
    if present == _DESTROYED:
        return _DESTROYED
    return _CONDEMNED


def _is_key(entry: str) -> bool:
    return entry.startswith("vault:")


def _without_notes(entries: Entries) -> Entries:
    """Leave out the keys that are condemned or destroyed."""
    return {key_id: entry for key_id, entry in entries.items() if _is_key(entry)}


def _root_version(wrapped: str) -> int:
    """Return the version of the root key that wraps a key: 3 for `vault:v3:...`."""
    version = wrapped.split(":")[1]
    return int(version.removeprefix("v"))
