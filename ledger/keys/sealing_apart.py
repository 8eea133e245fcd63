"""Seal runs of events: in this process, or in a second one while this one stores the run before."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from sourcekeep.ledger.base import leases, second_process
from sourcekeep.ledger.base.second_process import Channel
from sourcekeep.ledger.keys.sealing import SourceKey, seal_events


class PlainRun(NamedTuple):
    """Events that are ready to be sealed. Each list has an entry for each event."""

    source_keys: list[bytes]
    plains: list[bytes]
    identities: list[bytes]


class SealedRun(NamedTuple):
    """The sealed events of a run, and their commitments."""

    sealed: list[bytes]
    commitments: list[bytes]


Sealer = Callable[[Iterable[PlainRun]], Iterator[SealedRun]]  # It yields a result for each run, in order.


def seal_here(runs: Iterable[PlainRun]) -> Iterator[SealedRun]:
    """Seal each run in this process, when its result is asked for."""
    return map(_seal, runs)


@contextmanager
def sealer() -> Iterator[Sealer]:
    """Yield a sealer whose process runs until the block ends. Once a use of it has failed, it must have no other."""
    # Whoever waits for it holds the writers' lock.
    with second_process.running(_seal_on_request, patience=leases.LEASE_SECONDS) as channel:
        yield partial(_seal_one_ahead, channel)


def _seal_one_ahead(channel: Channel, runs: Iterable[PlainRun]) -> Iterator[SealedRun]:
    """Send each run as soon as the one before has come back. If both sides sent at once, each could wait for ever."""
    remaining = iter(runs)
    first = next(remaining, None)
    if first is None:
        return
    channel.send(first)
    for run in remaining:
        finished: SealedRun = channel.receive()
        channel.send(run)
        yield finished
    yield channel.receive()


def _seal_on_request(channel: Channel) -> None:
    while True:
        channel.send(_seal(channel.receive()))


def _seal(run: PlainRun) -> SealedRun:
    distinct = {value: SourceKey(value) for value in set(run.source_keys)}
    keys = [distinct[value] for value in run.source_keys]
    return SealedRun(*seal_events(keys, run.plains, run.identities))
