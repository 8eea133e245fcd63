"""The two threads behind an outbox, so that neither the disk nor the server makes the agent wait.

One has the spool synced. The other sends in rounds: soon after an entry is added, when someone flushes, and every few
seconds in any case. After a round that fails, it backs off.
"""

import codecs
import threading
import time

from tenacity import Retrying, retry_if_result, stop_before_delay, wait_exponential, wait_random_exponential

from sourcekeep.capture import envelopes
from sourcekeep.capture.delivery import Courier
from sourcekeep.capture.logs import safe_message
from sourcekeep.capture.outbox import Outbox, OutboxSettings
from sourcekeep.capture.sender import Sender
from sourcekeep.results import CaptureStats

_LINGER_SECONDS = 0.25  # Entries that are added within this time share a sync and a request.
_IDLE_SECONDS = 5  # between looks for what other processes left in the spool
_OUTAGE_BACKOFF = wait_random_exponential(multiplier=0.5, min=0.25, max=30)
_FLUSH_BACKOFF = wait_exponential(multiplier=0.1, max=2)


class Worker:
    """Opens an outbox for this process, and keeps it synced and sent until it is closed."""

    def __init__(self, settings: OutboxSettings):
        # Our threads must import nothing, since a fork during an import would deadlock the child.
        self._courier = Courier(settings.connection)
        envelopes.warm_up()
        for encoding in ("ascii", "idna"):
            codecs.lookup(encoding)

        self.outbox = Outbox(settings)
        self._sender = Sender(self.outbox, self._courier)
        self._send_now = threading.Event()

        self._rounds = threading.Condition()  # Guards the next four, and is notified when a round ends.
        self._rounds_begun = 0
        self._rounds_ended = 0
        self._answered = False  # Whether the last round got an answer for all that it sent.
        self._last_error: str | None = None  # Why the last round left something undelivered.

        for loop in (self._keep_syncing, self._keep_sending):
            threading.Thread(target=loop, name="sourcekeep-capture", daemon=True).start()

    def stats(self) -> CaptureStats:
        """Return the outbox's counts, with the last round's error."""
        return self.outbox.stats(self._last_error)

    def flush(self, timeout: float, *, retry_spooled: bool = True) -> bool:
        """Ask for rounds until the server answers or the time is up. Return whether nothing is left waiting.

        Without `retry_spooled`, give up as soon as a round has failed with everything safe in the spool.
        """
        deadline = time.monotonic() + timeout
        self._sender.clear_deferrals()
        until_decided = Retrying(
            retry=retry_if_result(lambda delivered: delivered is None),
            wait=_FLUSH_BACKOFF,
            stop=stop_before_delay(timeout),
            retry_error_callback=lambda _: False,
        )
        return bool(until_decided(self._flush_once, deadline, retry_spooled=retry_spooled))

    def close(self, timeout: float) -> bool:
        """Try once more to deliver, and stop the threads. Return whether everything was delivered."""
        if self.outbox.closed.is_set():
            return self._answered and self._last_error is None
        self.outbox.spill()
        delivered = self.flush(timeout, retry_spooled=False)
        self.outbox.close()
        self._send_now.set()
        self._answered = delivered
        return delivered

    def _flush_once(self, deadline: float, *, retry_spooled: bool) -> bool | None:
        """Wait for a round that begins after now. Return what `flush` should, or None if it should try again."""
        if self.outbox.closed.is_set():
            return False
        with self._rounds:
            next_round = self._rounds_begun + 1
            self._send_now.set()
            ended = self._rounds.wait_for(lambda: self._rounds_ended >= next_round, deadline - time.monotonic())
            if not ended:
                return False
            if self._answered:
                return self._last_error is None
            if retry_spooled or self.outbox.buffered:
                return None
            return False

    def _keep_syncing(self) -> None:
        while True:
            self.outbox.added.wait()
            if self.outbox.closed.wait(_LINGER_SECONDS):
                return
            self.outbox.added.clear()
            self.outbox.spool.sync()
            if self._answered:  # In an outage, the sender keeps its own pace.
                self._send_now.set()

    def _keep_sending(self) -> None:
        until_answered = Retrying(
            retry=retry_if_result(lambda try_again: try_again),
            wait=_OUTAGE_BACKOFF,
            sleep=self._pause,
        )
        while not self.outbox.closed.is_set():
            until_answered(self._run_round)
            self._pause(_IDLE_SECONDS)
        self._courier.close()

    def _pause(self, seconds: float) -> None:
        """Sleep, unless a round is asked for or the outbox is closed."""
        if not self.outbox.closed.is_set():
            self._send_now.wait(seconds)

    def _run_round(self) -> bool:
        """Send one round, and tell those who flush how it went. Return whether it failed and must be tried again."""
        if self.outbox.closed.is_set():
            return False
        with self._rounds:
            self._rounds_begun += 1
            self._send_now.clear()
        try:
            error = self._sender.send_round()
            answered = True
        except Exception as failure:  # This thread must outlive anything.
            error = safe_message(failure)
            answered = False
        if error:
            self.outbox.log.warning(f"Delivery is held up, and will be tried again: {error}")
        with self._rounds:
            self._last_error = error
            self._answered = answered
            self._rounds_ended = self._rounds_begun
            self._rounds.notify_all()
        return not answered
