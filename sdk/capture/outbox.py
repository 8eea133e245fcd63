"""One process's captured entries, on their way through the spool to the server.

Whoever captures an entry seals it and appends it to the spool. One thread has that synced, and another sends, so that
neither the disk nor the server makes the agent wait. While the spool cannot be written, entries are sent from memory.
Nothing that is logged here holds content or names.
"""

import codecs
import logging
import math
import random
import threading
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

from sourcekeep.capture import envelopes, spool
from sourcekeep.capture.delivery import Courier, Outcome
from sourcekeep.capture.spool import BATCH_BYTES, BATCH_ENTRIES, Spool
from sourcekeep.client.connection import Connection, to_json
from sourcekeep.errors import SourcekeepError
from sourcekeep.results import CaptureStats

log = logging.getLogger("sourcekeep")
_LINGER_SECONDS = 0.25
_IDLE_SECONDS = 5  # between looks for what other processes left
_LONGEST_PAUSE = 30
_LONGEST_WAIT = 3600  # between tries of entries that the server cannot take yet
_QUIET_SECONDS = 60
_SUBJECTS_KEPT = 1000  # of gaps that could not be spooled
_LARGEST_GAP = 100_000


@dataclass(frozen=True)
class Plan:
    connection: Connection
    folder: Path
    key: X25519PublicKey | None
    max_buffer_bytes: int
    max_spool_bytes: int


class Outbox:
    def __init__(self, plan: Plan):
        self._plan = plan
        # Our threads must import nothing, since a fork during an import would deadlock the child.
        self._courier = Courier(plan.connection)
        envelopes.warm_up()
        for encoding in ("ascii", "idna"):
            codecs.lookup(encoding)
        key = plan.key or envelopes.key_in(plan.connection.token) or spool.cached_key(plan.folder, plan.connection)
        self._interim_key = envelopes.interim_key(plan.connection.token)
        self._interim = Spool(plan.folder, self._interim_key.public_key(), plan.max_spool_bytes)
        self._spool = Spool(plan.folder, key, plan.max_spool_bytes) if key else self._interim
        self._changed = threading.Condition()  # guards the buffer, the counts and the rounds; never held for I/O
        self._placing = threading.RLock()  # held by whoever is deciding where an entry goes, so that they keep order
        self._moving = threading.Lock()  # held by whoever is taking entries off the buffer
        self._buffer: deque[bytes] = deque()
        self._bytes = self._rounds_begun = self._rounds_ended = 0
        self._counts: Counter[str] = Counter()
        self._unreported: Counter[str | None] = Counter()  # dropped entries, by subject
        self._error: str | None = None
        self._reached = False  # whether the last round got an answer for all that it sent
        self._waiting: dict[Path, tuple[float, float, str]] = {}  # when to try again, the last pause, and why
        self._said: dict[str, float] = {}
        self._added, self._send_now, self._stopped = threading.Event(), threading.Event(), threading.Event()
        for work in (self._keep_syncing, self._keep_sending):
            threading.Thread(target=work, name="sourcekeep-capture", daemon=True).start()

    def put(self, entry: bytes, subject: str | None, *, urgent: bool) -> bool:
        """Gives whether it is in the spool. Corrections and erasure requests are urgent: they get more memory."""
        with self._placing:
            spooled = not self._buffer and self._to_spool(entry)
            kept = spooled or self._to_memory(entry, self._plan.max_buffer_bytes * (2 if urgent else 1))
        if kept:
            with self._changed:
                self._counts["captured"] += 1
            self._added.set()
        else:
            self.drop("there is no room for it in the spool, nor within max_buffer_bytes", subject)
        return spooled

    def drop(self, reason: str, subject: str | None = None, entries: int = 1) -> None:
        """Count a loss, and see to it that the ledger hears of it."""
        with self._placing:
            with self._changed:
                self._counts["dropped"] += entries
            self._unreported[subject if len(self._unreported) < _SUBJECTS_KEPT else None] += entries
            self._report_gaps(self._to_spool)
        self._added.set()
        self.say(f"Something was not captured, and is lost: {reason}.", logging.ERROR)

    def say(self, message: str, level: int = logging.WARNING) -> None:
        if time.monotonic() - self._said.get(message, float("-inf")) > _QUIET_SECONDS:
            if len(self._said) > 100:
                self._said.clear()
            self._said[message] = time.monotonic()
            log.log(level, "%s", message)

    def stats(self) -> CaptureStats:
        with self._changed:
            return CaptureStats(**self._counts, buffered=len(self._buffer), last_error=self._error)

    def flush(self, timeout: float, *, persist: bool = True) -> bool:
        """Without `persist`, it gives up as soon as a try has failed with everything safe in the spool."""
        deadline, pause = time.monotonic() + timeout, 0.1
        self._waiting = {}
        while not self._stopped.is_set():
            with self._changed:
                wanted = self._rounds_begun + 1
                self._send_now.set()
                while self._rounds_ended < wanted:
                    if not self._changed.wait(deadline - time.monotonic()):
                        return False
                if self._reached or not (persist or self._buffer):
                    return self._error is None
            if deadline - time.monotonic() <= pause:
                return False
            time.sleep(pause)
            pause = min(2.0, pause * 2)
        return False

    def close(self, timeout: float) -> bool:
        if self._stopped.is_set():
            return self._reached and self._error is None
        self._spill()
        delivered = self.flush(timeout, persist=False)
        self._stopped.set()
        self._send_now.set()
        self._added.set()
        self._leave()
        self._reached = delivered
        return delivered

    def _leave(self) -> None:
        """No thread is left to move the buffer, so what cannot be spooled now is lost."""
        self._spill()
        with self._changed:
            lost, self._buffer, self._bytes = len(self._buffer), deque(), 0
        if lost:
            self.drop(f"capture closed with {lost} undelivered, and the spool cannot be written", None, lost)
        self._spool.close()
        self._spool.sync()

    def _to_spool(self, entry: bytes) -> bool:
        try:
            self._spool.add(envelopes.seal(self._spool.key, entry))
        except OSError as error:
            self.say(f"The spool in {self._plan.folder} cannot be written ({error.strerror}); entries wait in memory.")
            return False
        return True

    def _to_memory(self, entry: bytes, room: float = math.inf) -> bool:
        with self._changed:
            if self._stopped.is_set() or self._bytes + len(entry) > room:
                return False
            self._buffer.append(entry)
            self._bytes += len(entry)
        return True

    def _report_gaps(self, place: Callable[[bytes], bool]) -> None:
        with self._placing:
            while self._unreported:
                subject, entries = next(iter(self._unreported.items()))
                entries = min(entries, _LARGEST_GAP)
                if not place(_gap(uuid.uuid4().hex, subject, entries)):
                    return
                self._unreported -= Counter({subject: entries})

    def _keep_syncing(self) -> None:
        while self._added.wait() and not self._stopped.wait(_LINGER_SECONDS):
            self._added.clear()
            self._spool.sync()
            if self._reached:  # in an outage the sender keeps its own pace
                self._send_now.set()

    def _spill(self) -> bool:
        """Move what is in memory to the spool, if that can be written again. Gives whether it all went."""
        if not self._moving.acquire(timeout=2):
            return False
        try:
            while True:
                with self._placing:
                    if not self._buffer:
                        return True
                    if not self._to_spool(self._buffer[0]):
                        return False
                    self._remove(1)
        finally:
            self._moving.release()

    def _sealed_head(self) -> list[str]:
        with self._changed:
            head = list(islice(self._buffer, BATCH_ENTRIES))
        sealed: list[str] = []
        size = 0
        for entry in head:
            sealed.append(envelopes.seal(self._spool.key, entry))
            size += len(sealed[-1])
            if size > BATCH_BYTES:
                return sealed[:-1] or sealed
        return sealed

    def _remove(self, entries: int) -> None:
        with self._changed:
            for _ in range(min(entries, len(self._buffer))):
                self._bytes -= len(self._buffer.popleft())

    def _keep_sending(self) -> None:
        pause = 0.25
        while not self._stopped.is_set():
            with self._changed:
                self._rounds_begun += 1
                self._send_now.clear()
            try:
                error, reached, pause = self._round(), True, 0.25
            except Exception as failure:  # this thread must outlive anything; an unknown message may quote content
                error = failure.message if isinstance(failure, SourcekeepError) else type(failure).__name__
                reached, pause = False, min(_LONGEST_PAUSE, pause * 2)
            if error:
                self.say(f"Delivery is held up, and will be tried again: {error}")
            with self._changed:
                self._error, self._reached, self._rounds_ended = error, reached, self._rounds_begun
                self._changed.notify_all()
            self._send_now.wait(_IDLE_SECONDS if reached else pause * random.uniform(0.5, 1))
        self._courier.close()

    def _round(self) -> str | None:
        """Send all that was captured before now. Gives the reason, if the server could not yet take some of it."""
        self._adopt_interim_spool()
        self._report_gaps(self._to_memory)
        if self._spill():
            return self._send_spool()
        with self._moving:  # so that nothing is spooled, and then overtaken, between the two
            reason = self._send_spool()
            self._send_buffer()
        return reason

    def _adopt_interim_spool(self) -> None:
        """Once the tenant's key is known, seal to it what this token's processes had to seal without it."""
        key = self._spool.key
        if self._spool is self._interim:
            key = self._courier.fetch_key()
            spool.cache_key(self._plan.folder, self._plan.connection, key)
        with self._placing:
            if self._spool is self._interim:
                self._spool = Spool(self._plan.folder, key, self._plan.max_spool_bytes)
                self._interim.close()
            for batch in self._interim.claim():
                self._spool.keep_only(
                    self._spool.folder / batch.name, list(map(self._resealed, self._interim.read(batch)))
                )
                self._interim.keep_only(batch, [])

    def _resealed(self, sealed: str) -> str:
        try:
            return envelopes.seal(self._spool.key, envelopes.unseal(self._interim_key, sealed))
        except ValueError:
            return sealed  # the server will refuse it, and count it as lost

    def _send_spool(self) -> str | None:
        """Files that have piled up go together, so that a slow server gets larger requests and not more of them."""
        reason = None
        together: dict[Path, list[str]] = {}
        for batch in self._spool.claim():
            due, _, why = self._waiting.get(batch, (0.0, 0.0, ""))
            if due > time.monotonic() or self._stopped.is_set():
                reason = why or "Capture was closed."
                continue
            sealed = self._spool.read(batch)
            if together and not _fits([*chain(*together.values()), *sealed]):
                reason = self._send_batches(together) or reason
                together = {}
            together[batch] = sealed
        return self._send_batches(together) or reason

    def _send_batches(self, batches: dict[Path, list[str]]) -> str | None:
        waiting = self._send(list(chain(*batches.values())))
        for batch, sealed in batches.items():
            left = [each for each in sealed if each in waiting]
            self._spool.keep_only(batch, left)
            _, pause, _ = self._waiting.pop(batch, (0.0, _IDLE_SECONDS / 2, ""))
            if left:
                pause = min(_LONGEST_WAIT, 2 * pause)
                self._waiting[batch] = time.monotonic() + pause, pause, waiting[left[0]]
        return next(iter(waiting.values()), None)

    def _send_buffer(self) -> None:
        left, reason = len(self._buffer), None
        while left > 0 and (sealed := self._sealed_head()):
            waiting = self._send(sealed)
            with self._changed:  # what must wait goes to the back, so that it holds nothing up
                again = [entry for entry, each in zip(self._buffer, sealed, strict=False) if each in waiting]
                self._remove(len(sealed))
                self._buffer += again
                self._bytes += sum(map(len, again))
            left -= len(sealed)
            reason = next(iter(waiting.values()), reason)
        if reason:  # as an outage, so that they are tried at a slowing pace
            raise SourcekeepError(reason)

    def _send(self, sealed: list[str]) -> dict[str, str]:
        """Gives the entries that must wait, with the reasons."""
        outcome, key = Outcome(), self._spool.key
        if sealed:
            self._courier.deliver(key, sealed, outcome)
        if outcome.unseen:
            gaps = [envelopes.seal(key, _gap(envelopes.name_of(each), None, 1)) for each in outcome.unseen]
            self._courier.deliver(key, gaps, Outcome())
        if outcome.refused:
            try:
                self._spool.set_aside(list(outcome.refused))
                fate = f"is kept in {self._spool.folder}"
            except OSError:
                fate = "is lost, since the spool cannot be written"
            for reason in set(outcome.refused.values()):
                self.say(f"The server refused an entry, which {fate}: {reason}", logging.ERROR)
        with self._changed:
            self._counts.update(delivered=outcome.delivered, skipped=outcome.skipped, refused=len(outcome.refused))
        return outcome.waiting


def _fits(sealed: list[str]) -> bool:
    return len(sealed) <= BATCH_ENTRIES and sum(map(len, sealed)) <= BATCH_BYTES


def _gap(name: str, subject: str | None, entries: int) -> bytes:
    return to_json({"gap": {"id": name, "subject": subject, "entries": entries}, "captured": time.time()})
