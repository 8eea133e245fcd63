"""Step 3 of every deletion, and the only place where the keys of segments and links are destroyed.

A segment's marks alone say which of its keys are condemned:

- its source key, once `source_kept` is false;
- its memory key, once `memory_kept` is false;
- both keys of every revision before its present one. Erasing single events raises the revision;
- its pool keys below `pool_floor`, and all of them once `memory_kept` is false.

A link's key is condemned by a row that says so.
"""

from collections.abc import Mapping

from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import CondemnedLinkKey
from sourcekeep.ledger.histories import links
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.keys.keystore import KeyId


def destroy_condemned_keys(ledger: Ledger, marked: list[Segment]) -> None:
    """Destroy the segments' condemned keys for good. The keys of any surviving events must have been stored first."""
    by_id = {segment.id: segment for segment in marked}

    # A key that the key store does not list is destroyed too, since its answer may be older than the key.
    may_exist: dict[KeyId, bool] = {}
    for segment in marked:
        may_exist |= dict.fromkeys(_possible_keys(segment), True)
    may_exist |= ledger.keystore.ids(by_id)

    ledger.keystore.destroy(_condemned_among(may_exist, by_id))


def destroy_link_keys(tx: Transaction, since: int) -> None:
    """Destroy for good the links' keys that were condemned after this version of the ledger."""
    condemned = guarded.rows(tx, CondemnedLinkKey, CondemnedLinkKey.changed > since)
    if condemned:
        tx.ledger.keystore.destroy(links.key_id(row.id) for row in condemned)


def condemned_keys(ledger: Ledger, marked: list[Segment]) -> list[KeyId]:
    """Return the keys that exist although the segments' marks say that they must not."""
    by_id = {segment.id: segment for segment in marked}
    return _condemned_among(ledger.keystore.ids(by_id), by_id)


def _possible_keys(segment: Segment) -> list[KeyId]:
    revisions = range(segment.revision + 1)
    source_keys = [KeyId(segment.id, "source", revision) for revision in revisions]
    memory_keys = [KeyId(segment.id, "memory", revision) for revision in revisions]

    pool_keys = []
    if segment.draws_until or segment.pool_revision:
        pool_keys = [segment.pool_key(revision) for revision in range(segment.pool_revision + 1)]
    return source_keys + memory_keys + pool_keys


def _condemned_among(exists: Mapping[KeyId, bool], by_id: Mapping[int, Segment]) -> list[KeyId]:
    return [key for key in exists if exists[key] and _is_condemned(key, by_id[key.segment])]


def _is_condemned(key: KeyId, segment: Segment) -> bool:
    if key.kind == "pool":
        return key.revision < segment.pool_floor or not segment.memory_kept
    if key.revision < segment.revision:
        return True
    if key.kind == "source":
        return not segment.source_kept
    return not segment.memory_kept
