"""The row by which a repair's leader offers work to other workers, and in which all of them count what they built."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, astuple
from typing import Any

from sqlmodel import col

from sourcekeep.errors import Stopped
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Offer
from sourcekeep.repair.builders.protocol import Forecast
from sourcekeep.repair.engine.staging import Staging
from sourcekeep.repair.engine.work import Counts
from sourcekeep.results import Limits


def open_offers(ledger: Ledger) -> list[str]:
    """Return the ids of the jobs that can use help, beginning with the one that has had the fewest helpers."""
    with ledger.unchecked() as tx:
        offers = queries.rows(tx.db, Offer, col(Offer.open), order=Offer.seats)
        return [offer.job for offer in offers]


def make(job: str, staging: Staging, limits: Limits, *, wants_help: bool) -> None:
    """Offer a staged generation. If an earlier attempt at the job offered the same one, go on from where that was."""
    with staging.store.runtime.ledger.unchecked(write=True) as tx:
        offer = queries.first(tx.db, Offer, Offer.job == job)
        if offer is None or offer.generation != staging.generation.id:
            seats = offer.seats if offer else 0  # The helpers of an earlier offer may still be there.
            nothing_yet = _as_json(segments=0, counts=Counts())
            offer = Offer(job=job, generation=staging.generation.id, seats=seats, made=nothing_yet)
        offer.base = staging.base.id if staging.base else None
        offer.limits = asdict(limits)
        offer.open = wants_help
        queries.save(tx.db, offer)


def join(ledger: Ledger, job: str, seat: int) -> Offer | None:
    """Tell the leader that it must wait for this seat, and return the offer. Return None if it is closed."""
    with changing(ledger, job) as offer:
        if not offer.open:
            return None
        offer.seats = max(offer.seats, seat + 1)
    return offer


def close(ledger: Ledger, job: str) -> int:
    """Admit no more helpers, and return how many seats may be taken."""
    with changing(ledger, job) as offer:
        offer.open = False
    return offer.seats


def add_counts(tx: Transaction, job: str, segments: int, counts: Counts) -> int:
    """Add what a worker has built, and return how many segments all the workers have finished."""
    offer = _get(tx, job)
    finished: int = offer.made["segments"] + segments
    offer.made = _as_json(finished, _counts(offer).plus(counts))
    queries.save(tx.db, offer)
    return finished


def total_counts(tx: Transaction, job: str) -> Counts:
    """Return what all the job's workers have built."""
    return _counts(_get(tx, job))


@contextmanager
def changing(ledger: Ledger, job: str) -> Iterator[Offer]:
    """Yield the job's offer in a transaction of its own, and save it when the block ends."""
    with ledger.unchecked(write=True) as tx:
        offer = _get(tx, job)
        yield offer
        queries.save(tx.db, offer)


def _get(tx: Transaction, job: str) -> Offer:
    offer = queries.first(tx.db, Offer, Offer.job == job)
    if offer is None:
        raise Stopped("cancelled", "The job has ended.")
    return offer


def _counts(offer: Offer) -> Counts:
    made = offer.made
    return Counts(
        reused_parts=made["reused"],
        tally=Counter(made["tally"]),
        new_tally=Counter(made["fresh"]),
        forecast=Forecast(*made["forecast"]),
    )


def _as_json(segments: int, counts: Counts) -> dict[str, Any]:
    return {
        "segments": segments,
        "reused": counts.reused_parts,
        "fresh": dict(counts.new_tally),
        "tally": dict(counts.tally),
        "forecast": list(astuple(counts.forecast)),
    }
