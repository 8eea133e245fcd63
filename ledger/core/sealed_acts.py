"""How an act of the audit trail is stored: as a sealed row, and as a salted commitment in the log.

The row holds a random salt and then the act's body as canonical JSON. The log holds only the hash of those bytes, so a
guess at an act cannot be confirmed from the log.
"""

import os
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

import orjson
from sqlalchemy import Row

from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core.custody import Custody
from sourcekeep.ledger.core.snapshot import Snapshot
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Act
from sourcekeep.ledger.keys.key_sets import KeySetGivenUp, revision_of
from sourcekeep.ledger.keys.sealing import context
from sourcekeep.ledger.log.stored_log import act_leaf

SALT_BYTES = 32


class LoggedAct(NamedTuple):
    """What is needed, beside its body, to prove that an act is in the log."""

    seq: int  # the index of its leaf
    salt: bytes


def append_act(tx: Snapshot, body: Mapping[str, Any]) -> LoggedAct:
    """Put an act in the audit trail and the log. Its body must name a `tenant` and an `action`."""
    [logged] = append_acts(tx, [body])
    return logged


def append_acts(tx: Snapshot, bodies: Sequence[Mapping[str, Any]]) -> list[LoggedAct]:
    """Do as `append_act` does for several acts, in their order."""
    logged = []
    leaves = []
    rows = []
    for seq, body in enumerate(bodies, start=tx.log.size):
        tenant = body["tenant"]
        action = body["action"]
        salt = os.urandom(SALT_BYTES)
        salted_body = salt + canonical(body)
        sealed = tx.key_set.seal("act", salted_body, _identity(seq, tenant, action))
        logged.append(LoggedAct(seq, salt))
        leaves.append(act_leaf(sha256(salted_body).digest()))
        rows.append({"seq": seq, "tenant": tenant, "action": action, "sealed": sealed})

    tx.log.append(leaves)
    queries.upsert(tx.db, Act, rows)
    return logged


def read_act_body(ledger: Custody, act: Act | Row[*tuple[Any, ...]]) -> dict[str, Any]:
    """Return the body of a stored act. Raise Damaged if its row was changed.

    If its key was given up, all that is known is its action, and that it came after the rotation that made the key.
    """
    try:
        salted_body = open_act(ledger, act.seq, act.tenant, act.action, act.sealed)
    except KeySetGivenUp:
        return {
            "tenant": act.tenant,
            "principal": "unknown",
            "purpose": "unknown",
            "action": act.action,
            "time": iso_second(revision_of(act.sealed)),
            "key_lost": True,
        }
    body: dict[str, Any] = orjson.loads(salted_body[SALT_BYTES:])
    return body


def open_act(ledger: Custody, seq: int, tenant: str, action: str, sealed: bytes) -> bytes:
    """Return the bytes that an act's leaf commits to: its salt, and then its body. Raise Damaged if it was changed."""
    return ledger.key_sets.unseal("act", sealed, _identity(seq, tenant, action))


def _identity(seq: int, tenant: str, action: str) -> bytes:
    return context("act", seq, tenant, action)
