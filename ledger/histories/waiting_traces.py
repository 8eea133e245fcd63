"""Keep, sealed, what is known of live traces that may get more spans. Every replica sees it, and no crash loses it.

A trace is kept as opaque pieces. Each is labelled with the subject and the history that it would be recorded under if
nothing more came, so that an erasure can empty it.

A piece has a key of its own, which is stored beside it under the ledger's waiting key. Every deletion ends by renewing
that one. So no old copy of the database, and no freed page, gives up a piece that has since been removed.
"""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import bindparam, or_, select
from sqlmodel import col

from sourcekeep.ledger.base import leases
from sourcekeep.ledger.base.batching import batches
from sourcekeep.ledger.core import tenants
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import WaitingPiece, table
from sourcekeep.ledger.keys import waiting_keys
from sourcekeep.ledger.keys.sealing import Damaged, context, new_key, seal, unseal

_PIECES = table(WaitingPiece)
_HAS_CALLS = (_PIECES.c.history != b"") & (_PIECES.c.sealed_key != b"")
_TURN_SECONDS = 30
# A process's threads queue here first. On PostgreSQL, each that waited for the ledger's lock would take a connection.
_thread_turn = threading.Lock()


class Piece(NamedTuple):
    """A part of a trace, and whose it is as far as that is known."""

    subject: str | None
    history: str | None
    body: bytes


class TraceToKeep(NamedTuple):
    """All that is to be kept of one trace."""

    pieces: list[Piece]
    due: float  # when it must be looked at again, even if no span comes


@dataclass
class KeptTrace:
    """What could be read of one trace."""

    bodies: list[bytes] = field(default_factory=list)
    lost_a_piece: bool = False  # to an erasure, or with the key in a restore


@dataclass(frozen=True)
class Loaded:
    """Some traces of one tenant, as they were read. They are known by keyed hashes."""

    tenant: str
    version: int  # of the ledger
    epoch: int
    now: float
    traces: dict[bytes, KeptTrace]


@contextmanager
def turn(ledger: Ledger) -> Iterator[None]:
    """Keep every other thread and replica from loading and replacing traces. Erasures go on meanwhile."""
    if not _thread_turn.acquire(timeout=_TURN_SECONDS):
        raise leases.WaitedTooLong
    try:
        with ledger.locks.hold("traces"):
            yield
    finally:
        _thread_turn.release()


def load(ledger: Ledger, tenant: str, trace_ids: Iterable[bytes]) -> Loaded:
    """Return those of the traces that are kept. The caller must hold the `turn` until it has called `replace`."""
    with ledger.exclusive(), ledger.read() as tx:  # No key is renewed between reading the rows and their keys.
        rows = []
        for batch in batches(trace_ids):
            rows += queries.rows(tx.db, WaitingPiece, col(WaitingPiece.trace).in_(batch))
        numbers = {row.key_number for row in rows}
        keys = {number: waiting_keys.get(ledger.keystore, number) for number in numbers}
        version = tx.state.version
        epoch = tx.epoch(tenant)

    traces: dict[bytes, KeptTrace] = defaultdict(KeptTrace)
    for row in rows:
        identity = context(row.trace, row.part)
        try:
            own_key = unseal(keys[row.key_number] or b"", row.sealed_key, identity)
            traces[row.trace].bodies.append(unseal(own_key, row.sealed, identity))
        except Damaged:
            traces[row.trace].lost_a_piece = True
    return Loaded(tenant, version, epoch, tx.now, dict(traces))


def replace(ledger: Ledger, loaded: Loaded, traces: Mapping[bytes, TraceToKeep]) -> bool:
    """Put these in the place of the traces that were loaded.

    Return False, and change nothing, if anything was deleted since then. It might be among them.
    """
    with _writing(ledger) as tx:
        if tx.epoch(loaded.tenant) != loaded.epoch:
            return False
        for batch in batches(loaded.traces):
            queries.remove(tx.db, WaitingPiece, col(WaitingPiece.trace).in_(batch))
        if traces:
            tenants.require_open(tx, loaded.tenant)
            queries.upsert(tx.db, WaitingPiece, list(_sealed_rows(ledger, loaded.tenant, traces)))
    return True


def due_tenants(ledger: Ledger) -> list[str]:
    """Return the tenants that have a trace which is due."""
    with ledger.read() as tx:
        query = select(_PIECES.c.tenant).where(_PIECES.c.due <= tx.now).distinct()
        return list(tx.db.execute(query).scalars())


def due_traces(ledger: Ledger, tenant: str) -> list[bytes]:
    """Return a tenant's traces that are due, with the longest overdue first."""
    with ledger.read() as tx:
        query = select(_PIECES.c.trace).where(_PIECES.c.tenant == tenant, _PIECES.c.due <= tx.now)
        return list(dict.fromkeys(tx.db.execute(query.order_by(_PIECES.c.due)).scalars()))


def subjects_with_calls(tx: Transaction, tenant: str, *, folded: bytes | None = None) -> set[bytes]:
    """Return the keyed hashes of the subjects who are known to have messages that wait, or of one name's spellings."""
    query = select(_PIECES.c.subject).where(_PIECES.c.tenant == tenant, _HAS_CALLS).distinct()
    if folded:
        query = query.where(_PIECES.c.folded == folded)
    return set(tx.db.execute(query).scalars())


def spellings_with_calls(tx: Transaction, tenant: str) -> set[bytes]:
    """Return the folded hashes of the subjects who are known to have messages that wait."""
    query = select(_PIECES.c.folded).where(_PIECES.c.tenant == tenant, _HAS_CALLS).distinct()
    return set(tx.db.execute(query).scalars())


def erase(tx: Transaction, names: Collection[bytes]) -> None:
    """Empty the pieces of these subjects and histories, which are given by their keyed hashes."""
    for batch in batches(names):
        is_theirs = or_(_PIECES.c.subject.in_(batch), _PIECES.c.history.in_(batch))
        tx.db.execute(_PIECES.update().where(is_theirs).values(sealed_key=b"", sealed=b""))


def erase_tenant(tx: Transaction, tenant: str) -> None:
    """Remove all of a tenant's traces."""
    queries.remove(tx.db, WaitingPiece, WaitingPiece.tenant == tenant)


def renew_key(ledger: Ledger) -> None:
    """Move the pieces that are left to a new key, and destroy the old one. It is safe to interrupt and repeat."""
    store = ledger.keystore
    with ledger.exclusive():
        retired = store.mark(waiting_keys.RETIRED_MARK)
        if waiting_keys.exists(store, retired):  # The last renewal was interrupted.
            _leave_key(ledger, retired)
        if waiting_keys.exists(store, retired + 1):
            store.set_mark(waiting_keys.RETIRED_MARK, retired + 1)
            _leave_key(ledger, retired + 1)


def _leave_key(ledger: Ledger, number: int) -> None:
    """Seal the pieces' own keys under the key in force, in place of a retired one. Then destroy that."""
    old_key = waiting_keys.get(ledger.keystore, number) or b""
    with _writing(ledger) as tx:
        query = select(_PIECES.c.trace, _PIECES.c.part, _PIECES.c.sealed_key).where(_PIECES.c.key_number == number)
        own_keys = {}
        for trace, part, sealed_key in tx.db.execute(query):
            with suppress(Damaged):  # as an emptied piece is
                own_keys[trace, part] = unseal(old_key, sealed_key, context(trace, part))
        if own_keys:
            _store_own_keys(tx, own_keys)
    ledger.keystore.destroy([waiting_keys.key_id(number)])


def _store_own_keys(tx: Transaction, own_keys: Mapping[tuple[bytes, int], bytes]) -> None:
    number, key = waiting_keys.in_force(tx.ledger.keystore)
    changes = [
        {"of_trace": trace, "of_part": part, "sealed_key": seal(key, own_key, context(trace, part))}
        for (trace, part), own_key in own_keys.items()
    ]
    is_the_piece = (_PIECES.c.trace == bindparam("of_trace"), _PIECES.c.part == bindparam("of_part"))
    tx.db.execute(_PIECES.update().where(*is_the_piece).values(key_number=number), changes)


def _sealed_rows(ledger: Ledger, tenant: str, traces: Mapping[bytes, TraceToKeep]) -> Iterator[dict[str, object]]:
    number, key = waiting_keys.in_force(ledger.keystore)
    for trace_id, trace in traces.items():
        for part, piece in enumerate(trace.pieces):
            subject = folded = history = b""
            if piece.subject:
                subject = ledger.keys.subject(tenant, piece.subject)
                folded = ledger.keys.folded(tenant, piece.subject)
            if piece.subject and piece.history:
                history = ledger.keys.history(tenant, piece.subject, piece.history)
            identity = context(trace_id, part)
            own_key = new_key()
            yield {
                "trace": trace_id,
                "part": part,
                "tenant": tenant,
                "subject": subject,
                "folded": folded,
                "history": history,
                "due": trace.due,
                "key_number": number,
                "sealed_key": seal(key, own_key, identity),
                "sealed": seal(own_key, piece.body, identity),
            }


@contextmanager
def _writing(ledger: Ledger) -> Iterator[Transaction]:
    """Write under the writers' lock. These rows are not guarded, so the version and the journal stand still."""
    with ledger.exclusive(), ledger.in_step(write=True) as tx:
        yield tx
