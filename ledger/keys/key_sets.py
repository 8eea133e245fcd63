"""The keys of a ledger that a rotation renews: one for governance records, and one for signing.

Each rotation adds a *key set*, and the ledger's state names the set that is in force. So every process moves to new
keys with its next transaction. Earlier sets are kept, since what they sealed is in the ledger and in its backups.

The records key seals nothing itself: each job has a key that derives from it. A sealed record starts with a marker and
the revision of its key set. Storage format 1 wrote neither, and sealed everything with the first records key.

The keys of capture and of exports are *pinned*: agents and recipients keep their public halves. So a set has new ones
only if its rotation asked for that.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, get_args

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from sourcekeep.errors import KeyMissing
from sourcekeep.ledger.keys.keystore import RESTORE_KEYS, KeyId, KeyStore
from sourcekeep.ledger.keys.sealing import derive_key, new_key, seal, unseal

Job = Literal["act", "hold", "cursor", "adoption", "journal", "settings", "console", "label"]

FIRST = 0  # the revision of the set that a ledger starts with
GIVEN_UP_MARK = "key_sets_lost_through"  # Up to this revision, the owner has given up any set that is absent.
_MARKER = b"sk-rec-2"
_REVISION_BYTES = 6
_HEADER_BYTES = len(_MARKER) + _REVISION_BYTES
_PAUSE_SECONDS = (0.02, 0.1, 0)  # after each look, since a replica of Vault can be a moment behind


class KeySetMissing(KeyMissing):
    """The key store lacks a key set that the ledger has used."""

    def __init__(self, place: str):
        super().__init__(
            f"The keys in {place} lack those that a later rotation made, so the ledger's records do not open.",
            "put the newest keys back, or merge in a backup from after the rotation: sourcekeep keys restore FILE; "
            "if they are lost for good: sourcekeep restore LEDGER --yes --without-journal",
        )


class KeySetGivenUp(KeyMissing):
    """A record was sealed under a key set that was lost, and that the ledger has gone on without."""

    def __init__(self) -> None:
        super().__init__("A record was sealed under a key that was lost, and given up.", RESTORE_KEYS)


@dataclass(frozen=True)
class PinnedKeys:
    """The secrets from which each tenant's capture key and export key derive."""

    capture_secret: bytes = field(repr=False)
    export_secret: bytes = field(repr=False)

    def capture(self, tenant: str) -> X25519PrivateKey:
        """Return the private key that opens what clients sealed for this tenant."""
        return X25519PrivateKey.from_private_bytes(derive_key(self.capture_secret, "capture", tenant))

    def exports(self, tenant: str) -> Ed25519PrivateKey:
        """Return the key that signs this tenant's exports.

        It is not the key of checkpoints and receipts, since a bare Merkle root says nothing of its purpose.
        """
        return Ed25519PrivateKey.from_private_bytes(derive_key(self.export_secret, "exports", tenant))


@dataclass(frozen=True)
class KeySet:
    """One revision of the records key and the signing key."""

    revision: int  # FIRST, or else the second at which it was made
    records: bytes = field(repr=False)
    signing: Ed25519PrivateKey = field(repr=False)
    pinned: PinnedKeys | None  # None if those of an earlier set stay in force

    def seal(self, job: Job, plain: bytes, identity: bytes) -> bytes:
        """Seal a record under the job's own key. KeySets.unseal opens it, also after later rotations."""
        header = _MARKER + self.revision.to_bytes(_REVISION_BYTES)
        return header + seal(self.job_keys[job], plain, identity)

    @cached_property
    def job_keys(self) -> dict[Job, bytes]:
        """The key that seals each job's records."""
        return {job: derive_key(self.records, "seal", job) for job in get_args(Job)}


class KeySets:
    """The key sets of one ledger. Each is fetched from the key store when it is first needed, and then remembered."""

    def __init__(self, store: KeyStore):
        self._store = store
        self._fetched: dict[int, KeySet] = {}
        self._given_up: set[int] = set()  # the revisions that were looked for in vain, and are given up
        self._revisions_through: dict[int, list[int]] = {}
        self._assumed_given_up_through = FIRST

    # Reading

    def get(self, revision: int) -> KeySet:
        """Return a key set. Raise KeySetMissing if the key store lacks it, or KeySetGivenUp if that was accepted."""
        if revision not in self._given_up:
            key_set = self._find(revision)
            if key_set:
                return key_set
            given_up_through = max(self._store.mark(GIVEN_UP_MARK), self._assumed_given_up_through)
            if not FIRST < revision <= given_up_through:
                raise KeySetMissing(self._store.place)
            self._given_up.add(revision)
        raise KeySetGivenUp

    def in_force(self, revision: int) -> KeySet:
        """Return the key set that the ledger's state names. Raise KeySetMissing if it is absent, given up or not."""
        key_set = self._find(revision)
        if key_set is None:
            raise KeySetMissing(self._store.place)
        return key_set

    def through(self, revision: int) -> list[KeySet]:
        """Return the set in force, and then each earlier one that the key store has, the newest first."""
        if revision == FIRST:
            return [self.in_force(FIRST)]
        revisions = self._revisions_through.get(revision)
        if revisions is None:
            revisions = sorted((stored for stored in self.stored_revisions() if stored < revision), reverse=True)
            self._revisions_through[revision] = revisions
        known = dict(self._fetched)
        known |= self._fetch([earlier for earlier in revisions if earlier not in known])
        return [self.in_force(revision), *(known[earlier] for earlier in revisions if earlier in known)]

    def unseal(self, job: Job, sealed: bytes, identity: bytes) -> bytes:
        """Open a record of any revision. Raise Damaged if it was changed, and KeyMissing if its key set is absent."""
        key_set = self.get(revision_of(sealed))
        if _has_header(sealed):
            return unseal(key_set.job_keys[job], sealed[_HEADER_BYTES:], identity)
        return unseal(key_set.records, sealed, identity)

    def stored_revisions(self) -> list[int]:
        """Return the revision of every set in the key store. The newest is not in force until its rotation ends."""
        return [key_id.revision for key_id in self._store.ids([0]) if key_id.kind == "records"]

    def refresh(self) -> None:
        """Forget the sets that the key store has lost meanwhile, and look again for any that it lacked."""
        renewed = [revision for revision in list(self._fetched) if revision != FIRST]
        for revision in renewed - self._fetch(renewed).keys():
            self._fetched.pop(revision, None)
        self._given_up = set()

    def _find(self, revision: int) -> KeySet | None:
        for pause in _PAUSE_SECONDS:
            key_set = self._fetched.get(revision) or self._fetch([revision]).get(revision)
            if key_set:
                return key_set
            time.sleep(pause)
        return None

    def _fetch(self, revisions: list[int]) -> dict[int, KeySet]:
        """Unwrap and remember those of the sets that open, and return them."""
        if not revisions:
            return {}
        wanted = [key_id for revision in revisions for key_id in key_ids(revision, pinned=True)]
        keys = self._store.get(wanted)
        fetched = {}
        for revision in revisions:
            if all(key_id in keys for key_id in key_ids(revision)):
                fetched[revision] = _key_set(revision, keys)
        self._fetched.update(fetched)
        return fetched

    # Changing

    def add(self, now: float, *, pinned: bool = False) -> KeySet:
        """Make a new key set, and store it durably. The caller must hold the writers' lock.

        Its revision is the time. A counter would be used again after a restore of older keys, for another key.
        """
        latest = max(*self.stored_revisions(), self._store.mark(GIVEN_UP_MARK))
        revision = max(int(now), latest + 1)
        self._store.put({key_id: new_key() for key_id in key_ids(revision, pinned=pinned)})
        return self.in_force(revision)

    def give_up_through(self, revision: int, *, dry_run: bool) -> None:
        """Go on without the absent sets up to this revision. After a dry run, only this object does."""
        self._assumed_given_up_through = revision
        if not dry_run and revision > self._store.mark(GIVEN_UP_MARK):
            self._store.set_mark(GIVEN_UP_MARK, revision)


def key_ids(revision: int, *, pinned: bool = False) -> list[KeyId]:
    """Return the ids of the keys that every set has and, with `pinned`, of the one that only some have."""
    kinds = ["records", "signing"]
    if pinned:
        kinds.append("pinned")
    return [KeyId(0, kind, revision) for kind in kinds]


def revision_of(sealed: bytes) -> int:
    """Return the revision of the key set that a sealed record names. Only opening the record shows that it is true."""
    if _has_header(sealed):
        return int.from_bytes(sealed[len(_MARKER) : _HEADER_BYTES])
    return FIRST


def _key_set(revision: int, keys: Mapping[KeyId, bytes]) -> KeySet:
    records, signing, pinned_secret = (keys.get(key_id, b"") for key_id in key_ids(revision, pinned=True))
    pinned = None
    if revision == FIRST:  # as in storage format 1
        pinned = PinnedKeys(capture_secret=records, export_secret=signing)
    elif pinned_secret:
        pinned = PinnedKeys(capture_secret=pinned_secret, export_secret=pinned_secret)
    return KeySet(revision, records, Ed25519PrivateKey.from_private_bytes(signing), pinned)


def _has_header(sealed: bytes) -> bool:
    return isinstance(sealed, bytes) and sealed.startswith(_MARKER)  # SQLite lets a column hold any type
