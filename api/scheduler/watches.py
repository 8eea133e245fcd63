"""Look at each watched folder when its turn has come."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress

from sourcekeep.api.operations import watching
from sourcekeep.api.scheduler.due_jobs import call_as_scheduler
from sourcekeep.api.scheduler.failure_log import FailureLog
from sourcekeep.api.settings.watch_tables import WatchTable
from sourcekeep.api.settings.wiring import Service
from sourcekeep.ledger.base.locks import Busy
from sourcekeep.ledger.ingest import bookmarks

log = logging.getLogger("sourcekeep")

_RETRY_SECONDS = 3600  # A change of policy or of the limits may let in a file that has not changed itself.


class Watcher:
    """Follows the [watch.NAME] tables as the settings change. Of several replicas, one at a time looks at each."""

    def __init__(self, service: Service, failure_log: FailureLog, is_stopping: Callable[[], bool]):
        self._service = service
        self._failure_log = failure_log
        self._is_stopping = is_stopping
        self._watches: dict[str, WatchTable] | None = None
        # These three are by the watch's name. The times are the monotonic clock's.
        self._looked_at: dict[str, float] = {}
        self._retried_at: dict[str, float] = {}
        self._unreadable: dict[str, int] = {}

    def look_at_due(self) -> None:
        """Import the changes of each watch whose interval has passed, or whose settings are new."""
        watches = self._service.settings.watch
        if watches != self._watches:
            bookmarks.forget_others(self._service.ledger, watches.keys())
            self._looked_at = {}
            self._watches = watches
        for name, watch in watches.items():
            if _seconds_since(self._looked_at, name) >= watch.every and not self._is_stopping():
                self._looked_at[name] = time.monotonic()
                with self._failure_log.catching(f"The watch {name}"), suppress(Busy):
                    self._look(name, watch)

    def _look(self, name: str, watch: WatchTable) -> None:
        call = call_as_scheduler(self._service, watch.tenant)
        retry = _seconds_since(self._retried_at, name) >= _RETRY_SECONDS
        with self._service.ledger.locks.hold(f"watch.{name}", 0):
            look = watching.look(call, name, retry=retry, is_stopping=self._is_stopping)
        if retry:
            self._retried_at[name] = time.monotonic()
        if look.unreadable > self._unreadable.get(name, 0):
            log.warning("The watch %s cannot read %d of its files. Next: sourcekeep doctor", name, look.unreadable)
        self._unreadable[name] = look.unreadable


def _seconds_since(times: dict[str, float], name: str) -> float:
    return time.monotonic() - times.get(name, -math.inf)
