"""Keep one process's entries until they are sent, and count what becomes of them.

Whoever captures an entry seals it and appends it to the spool. While the spool cannot be written, entries wait in a
buffer in memory. An entry that fits in neither is dropped, and a gap is sent in its place.
"""

import math
import threading
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Container
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

from sourcekeep.capture import envelopes
from sourcekeep.capture.logs import ThrottledLog
from sourcekeep.capture.spool import BATCH_BYTES, BATCH_ENTRIES, Spool, cache_key, cached_key
from sourcekeep.client.connection import Connection
from sourcekeep.client.json_values import to_json
from sourcekeep.results import CaptureStats

_MAX_UNREPORTED_SUBJECTS = 1000  # Further gaps name no subject.
_MAX_GAP_ENTRIES = 100_000
_SPILL_WAIT_SECONDS = 2


@dataclass(frozen=True)
class OutboxSettings:
    """Where entries go, and how much room they may take meanwhile. `key` is the tenant's, if the user gave it."""

    connection: Connection
    folder: Path
    key: X25519PublicKey | None
    max_buffer_bytes: int
    max_spool_bytes: int


class Outbox:
    """The entries that wait to be sent, in the order of their capture. It is safe to share between threads.

    Until the tenant's key is known, entries go to an interim spool, sealed to a key that is derived from the token.
    """

    def __init__(self, settings: OutboxSettings):
        self._settings = settings
        self.log = ThrottledLog()
        self.added = threading.Event()  # Set whenever there is something new to sync and send.
        self.closed = threading.Event()

        token = settings.connection.token
        self._interim_key = envelopes.interim_key(token)
        self._interim_spool = self._open_spool(self._interim_key.public_key())
        self.spool = self._interim_spool
        tenant_key = settings.key or envelopes.key_in_token(token) or cached_key(settings.folder, settings.connection)
        if tenant_key:
            self.spool = self._open_spool(tenant_key)

        # Locks are taken in this order.
        self.drain_lock = threading.Lock()  # Held while entries are taken off the buffer.
        self._order_lock = threading.RLock()  # Held while an entry's place is decided, so that none overtakes another.
        self._state_lock = threading.RLock()  # Guards the buffer and the counts, and is never held for I/O.

        self._buffer: deque[bytes] = deque()
        self._buffer_bytes = 0
        self._counts: Counter[str] = Counter()
        self._unreported_drops: Counter[str | None] = Counter()  # by subject

    def put(self, entry: bytes, subject: str | None, *, urgent: bool) -> bool:
        """Keep an entry, and return whether it is in the spool.

        Corrections and erasure requests are urgent: they may fill the buffer to twice its size.
        """
        max_bytes = self._settings.max_buffer_bytes
        if urgent:
            max_bytes *= 2
        with self._order_lock:
            spooled = not self._buffer and self._add_to_spool(entry)
            kept = spooled or self._add_to_buffer(entry, max_bytes)
        if not kept:
            self.drop("there is no room for it in the spool, nor within max_buffer_bytes", subject)
            return False
        with self._state_lock:
            self._counts["captured"] += 1
        self.added.set()
        return spooled

    def drop(self, reason: str, subject: str | None = None, entries: int = 1) -> None:
        """Count and log a loss, and see to it that the ledger hears of it."""
        with self._order_lock:
            self.count(dropped=entries)
            if len(self._unreported_drops) >= _MAX_UNREPORTED_SUBJECTS:
                subject = None
            self._unreported_drops[subject] += entries
            self._add_gaps(self._add_to_spool)
        self.added.set()
        self.log.error(f"Something was not captured, and is lost: {reason}.")

    def count(self, **entries: int) -> None:
        """Add to the counts, which are named for the fields of CaptureStats."""
        with self._state_lock:
            self._counts.update(entries)

    def stats(self, last_error: str | None) -> CaptureStats:
        """Return the counts as of one moment."""
        with self._state_lock:
            return CaptureStats(**self._counts, buffered=len(self._buffer), last_error=last_error)

    def close(self) -> None:
        """Put all that is left on disk. No thread will send from the buffer, so what cannot be spooled now is lost."""
        self.closed.set()
        self.added.set()
        self.spill()
        with self._state_lock:
            lost = len(self._buffer)
            self._remove_oldest(lost)
        if lost:
            self.drop(f"capture closed with {lost} undelivered, and the spool cannot be written", entries=lost)
        self.spool.close()
        self.spool.sync()

    @property
    def needs_tenant_key(self) -> bool:
        """Whether entries are still sealed to the interim key."""
        return self.spool is self._interim_spool

    def use_tenant_key(self, key: X25519PublicKey) -> None:
        """Seal to this key from now on, and cache it for later processes."""
        cache_key(self._settings.folder, self._settings.connection, key)
        with self._order_lock:
            self.spool = self._open_spool(key)
            self._interim_spool.close()
            self.reseal_interim_spool()

    def reseal_interim_spool(self) -> None:
        """Move what this token's processes sealed to the interim key into the spool. The tenant's key must be known."""
        with self._order_lock:
            for batch in self._interim_spool.claim():
                resealed = [self._reseal(sealed) for sealed in self._interim_spool.read(batch)]
                self.spool.rewrite(self.spool.folder / batch.name, resealed)
                self._interim_spool.delete(batch)

    def take_over_spool(self, earlier_key: X25519PublicKey) -> None:
        """Move what was sealed to an earlier key of the tenant into the spool. The server opens it as it is."""
        self.spool.take_over(self._open_spool(earlier_key))

    @property
    def buffered(self) -> int:
        """The number of entries that wait in memory."""
        return len(self._buffer)

    def buffer_gaps(self) -> None:
        """Add the gaps that could not be spooled to the buffer, however full it is."""
        self._add_gaps(self._add_to_buffer)

    def spill(self) -> bool:
        """Move the buffer to the spool, if that can be written again. Return whether all of it went."""
        if not self.drain_lock.acquire(timeout=_SPILL_WAIT_SECONDS):
            return False
        try:
            while True:
                with self._order_lock:
                    if not self._buffer:
                        return True
                    if not self._add_to_spool(self._buffer[0]):
                        return False
                    self._remove_oldest(1)
        finally:
            self.drain_lock.release()

    def seal_oldest(self) -> list[str]:
        """Return a batch of the buffer's oldest entries, sealed. The caller holds `drain_lock`."""
        with self._state_lock:
            oldest = list(islice(self._buffer, BATCH_ENTRIES))
        batch: list[str] = []
        size = 0
        for entry in oldest:
            sealed = envelopes.seal(self.spool.key, entry)
            size += len(sealed)
            if batch and size > BATCH_BYTES:
                break
            batch.append(sealed)
        return batch

    def settle_oldest(self, batch: list[str], waiting: Container[str]) -> None:
        """Take a batch from `seal_oldest` off the buffer. What must wait goes to the back, to hold nothing up."""
        with self._state_lock:
            pairs = zip(self._buffer, batch, strict=False)
            to_retry = [entry for entry, sealed in pairs if sealed in waiting]
            self._remove_oldest(len(batch))
            self._buffer.extend(to_retry)
            self._buffer_bytes += sum(map(len, to_retry))

    def _open_spool(self, key: X25519PublicKey) -> Spool:
        return Spool(self._settings.folder, key, self._settings.max_spool_bytes)

    def _reseal(self, sealed: str) -> str:
        try:
            entry = envelopes.unseal(self._interim_key, sealed)
            return envelopes.seal(self.spool.key, entry)
        except ValueError:
            return sealed  # The server will refuse it, and count it as lost.

    def _add_to_spool(self, entry: bytes) -> bool:
        try:
            self.spool.add(envelopes.seal(self.spool.key, entry))
        except OSError as error:
            folder = self._settings.folder
            self.log.warning(f"The spool in {folder} cannot be written ({error.strerror}); entries wait in memory.")
            return False
        return True

    def _add_to_buffer(self, entry: bytes, max_bytes: float = math.inf) -> bool:
        with self._state_lock:
            if self.closed.is_set() or self._buffer_bytes + len(entry) > max_bytes:
                return False
            self._buffer.append(entry)
            self._buffer_bytes += len(entry)
        return True

    def _remove_oldest(self, entries: int) -> None:
        with self._state_lock:
            for _ in range(min(entries, len(self._buffer))):
                self._buffer_bytes -= len(self._buffer.popleft())

    def _add_gaps(self, add: Callable[[bytes], bool]) -> None:
        """Turn the unreported drops into gaps, for as long as `add` takes them."""
        with self._order_lock:
            while self._unreported_drops:
                subject = next(iter(self._unreported_drops))
                entries = min(self._unreported_drops[subject], _MAX_GAP_ENTRIES)
                gap = gap_entry(uuid.uuid4().hex, subject=subject, entries=entries)
                if not add(gap):
                    return
                self._unreported_drops -= Counter({subject: entries})


def gap_entry(gap_id: str, *, subject: str | None, entries: int) -> bytes:
    """Return an entry which tells the ledger that so many of this subject's entries, or of anyone's, are lost."""
    gap = {"id": gap_id, "subject": subject, "entries": entries}
    return to_json({"gap": gap, "captured": time.time()})
