"""Keep the failure of one of the scheduler's steps from stopping the others, and from flooding the log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from sourcekeep.api.operations import failures
from sourcekeep.errors import SourcekeepError

log = logging.getLogger("sourcekeep")


class FailureLog:
    """Logs the failures of steps that repeat. A step that goes on failing in the same way is logged once."""

    def __init__(self) -> None:
        self._codes: dict[str, str] = {}  # by step, for those that failed when they last ran

    @contextmanager
    def catching(self, step: str) -> Iterator[None]:
        """Log and swallow what the block raises. `step` begins the sentence, as in "The sweep of acme"."""
        try:
            yield
        except SourcekeepError as error:
            if self._codes.get(step) != error.code:
                log.warning("%s failed: %s Next: %s", step, error.message, error.next_step or "sourcekeep doctor")
            self._codes[step] = error.code
        except Exception as error:
            failures.explain_and_log(error, step)
        else:
            self._codes.pop(step, None)
