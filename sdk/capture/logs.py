"""Log capture's failures without flooding the agent's log, and without content or names."""

import logging
import math
import time

from sourcekeep.errors import SourcekeepError

_QUIET_SECONDS = 60
_MESSAGES_REMEMBERED = 100

_logger = logging.getLogger("sourcekeep")


class ThrottledLog:
    """Writes each distinct message to the logger `sourcekeep` at most once a minute."""

    def __init__(self) -> None:
        self._last_logged: dict[str, float] = {}

    def warning(self, message: str) -> None:
        """Log a failure that has lost nothing."""
        self._log(logging.WARNING, message)

    def error(self, message: str) -> None:
        """Log that an entry was dropped or refused."""
        self._log(logging.ERROR, message)

    def _log(self, level: int, message: str) -> None:
        now = time.monotonic()
        last_logged = self._last_logged.get(message, -math.inf)
        if now - last_logged <= _QUIET_SECONDS:
            return
        if len(self._last_logged) > _MESSAGES_REMEMBERED:
            self._last_logged.clear()
        self._last_logged[message] = now
        _logger.log(level, "%s", message)


def safe_message(error: Exception) -> str:
    """Return the message of an error of ours. Any other's may quote content, so return only the name of its class."""
    if isinstance(error, SourcekeepError):
        return error.message
    return type(error).__name__
