"""One round of sending: pass what waits in the outbox to the server, oldest first, and act on the answers."""

import time
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from sourcekeep.capture import envelopes
from sourcekeep.capture.delivery import Courier
from sourcekeep.capture.outbox import Outbox, gap_entry
from sourcekeep.capture.spool import BATCH_BYTES, BATCH_ENTRIES
from sourcekeep.errors import SourcekeepError

_FIRST_DEFERRAL_SECONDS = 5
_LONGEST_DEFERRAL_SECONDS = 3600


class _Deferral(NamedTuple):
    """Why a batch is left out of the rounds, for how long, and until when by the monotonic clock."""

    reason: str
    seconds: float
    until: float


class Sender:
    """Empties an outbox. Only one thread may run its rounds."""

    def __init__(self, outbox: Outbox, courier: Courier):
        self._outbox = outbox
        self._courier = courier
        self._deferrals: dict[Path, _Deferral] = {}
        self._looked_for_earlier_spools = False

    def send_round(self) -> str | None:
        """Send all that was captured before now. Return the reason, if the server cannot take some of it yet.

        If this raises, whatever the server has not answered for is still in the outbox.
        """
        outbox = self._outbox
        if outbox.needs_tenant_key:
            outbox.use_tenant_key(self._courier.fetch_key())
        else:
            outbox.reseal_interim_spool()  # Another process may have left entries there.
        self._take_over_earlier_spools()
        outbox.buffer_gaps()
        if outbox.spill():
            return self._send_spool()
        with outbox.drain_lock:  # Nothing may be spooled, and then overtaken, between the two.
            reason = self._send_spool()
            self._send_buffer()
        return reason

    def clear_deferrals(self) -> None:
        """Have the next round try every batch. Any thread may call this."""
        self._deferrals = {}

    def _take_over_earlier_spools(self) -> None:
        """Once, take in what an earlier token left behind, if the tenant's key has been renewed since."""
        spool = self._outbox.spool
        if not self._looked_for_earlier_spools and spool.other_keys_have_entries():
            for key in self._courier.fetch_keys_before(spool.key):
                self._outbox.take_over_spool(key)
        self._looked_for_earlier_spools = True

    def _send_spool(self) -> str | None:
        """Send the files that have piled up together, so that a slow server gets larger requests, not more of them."""
        spool = self._outbox.spool
        reason = None
        group: dict[Path, list[str]] = {}
        for batch in spool.claim():
            if why_skipped := self._reason_to_skip(batch):
                reason = why_skipped
                continue
            entries = spool.read(batch)
            if group and not _fit_one_request([*group.values(), entries]):
                reason = self._send_group(group) or reason
                group = {}
            group[batch] = entries
        return self._send_group(group) or reason

    def _reason_to_skip(self, batch: Path) -> str | None:
        closed = self._outbox.closed.is_set()
        deferral = self._deferrals.get(batch)
        if deferral and (closed or deferral.until > time.monotonic()):
            return deferral.reason
        if closed:
            return "Capture was closed."
        return None

    def _send_group(self, group: dict[Path, list[str]]) -> str | None:
        """Send these batches as one, and leave in their files only what must wait. Return the first reason for that."""
        waiting = self._send(list(chain.from_iterable(group.values())))
        for batch, entries in group.items():
            remaining = [sealed for sealed in entries if sealed in waiting]
            self._outbox.spool.rewrite(batch, remaining)
            if remaining:
                self._defer(batch, reason=waiting[remaining[0]])
            else:
                self._deferrals.pop(batch, None)
        return next(iter(waiting.values()), None)

    def _defer(self, batch: Path, reason: str) -> None:
        """Leave a batch out of the rounds for twice as long as the last time.

        This is no job for tenacity, which sleeps between attempts: one batch would hold up the rest for up to an hour.
        """
        seconds: float = _FIRST_DEFERRAL_SECONDS
        if previous := self._deferrals.get(batch):
            seconds = min(2 * previous.seconds, _LONGEST_DEFERRAL_SECONDS)
        self._deferrals[batch] = _Deferral(reason, seconds, until=time.monotonic() + seconds)

    def _send_buffer(self) -> None:
        """Send each buffered entry once. If some must wait, raise as in an outage, so that the rounds slow down."""
        unsent = self._outbox.buffered
        reason = None
        while unsent > 0:
            batch = self._outbox.seal_oldest()
            if not batch:
                break
            waiting = self._send(batch)
            self._outbox.settle_oldest(batch, waiting)
            unsent -= len(batch)
            reason = next(iter(waiting.values()), reason)
        if reason:
            raise SourcekeepError(reason)

    def _send(self, entries: list[str]) -> dict[str, str]:
        """Deliver sealed entries, and return those that must wait, each with its reason."""
        if not entries:
            return {}
        outcome = self._courier.deliver(self._outbox.spool.key, entries)
        if outcome.unseen:
            self._send_gaps_for(outcome.unseen)
        if outcome.refused:
            self._set_aside(outcome.refused)
        self._outbox.count(delivered=outcome.delivered, skipped=outcome.skipped, refused=len(outcome.refused))
        return outcome.waiting

    def _send_gaps_for(self, entries: list[str]) -> None:
        """Name each gap for its entry, so that it closes if the entry is taken after all."""
        key = self._outbox.spool.key
        gaps = [gap_entry(envelopes.name_of(sealed), subject=None, entries=1) for sealed in entries]
        self._courier.deliver(key, [envelopes.seal(key, gap) for gap in gaps])

    def _set_aside(self, refused: dict[str, str]) -> None:
        spool = self._outbox.spool
        try:
            spool.set_aside(list(refused))
            fate = f"is kept in {spool.folder}"
        except OSError:
            fate = "is lost, since the spool cannot be written"
        for reason in set(refused.values()):
            self._outbox.log.error(f"The server refused an entry, which {fate}: {reason}")


def _fit_one_request(batches: list[list[str]]) -> bool:
    entries = list(chain.from_iterable(batches))
    size = sum(map(len, entries))
    return len(entries) <= BATCH_ENTRIES and size <= BATCH_BYTES
