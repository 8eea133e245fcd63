"""The one place where any exception becomes an error that may be shown.

Each of our errors carries its own code, exit status and HTTP status, so a front only has to print it.
"""

import logging
import traceback
from pathlib import Path

from sourcekeep.errors import SourcekeepError, StorageFailure
from sourcekeep.results import Failure

log = logging.getLogger("sourcekeep")


class Unexpected(SourcekeepError):
    """A bug. Its own message may quote content, so only its type and its place are told."""

    code = "internal"
    http_status = 500

    def __init__(self, cause: Exception):
        description = type(cause).__name__
        frames = traceback.extract_tb(cause.__traceback__)
        if frames:
            innermost = frames[-1]
            description += f" at {Path(innermost.filename).name}:{innermost.lineno}"
        super().__init__(f"Something unexpected went wrong ({description}).", "sourcekeep verify, and report a bug")


def explain(error: Exception, *, name_files: bool = False) -> SourcekeepError:
    """Return what the caller is told of an exception. Only someone on this machine is told the names of its files."""
    if isinstance(error, SourcekeepError):
        return error
    if not isinstance(error, OSError):
        return Unexpected(error)
    cause = error.strerror or type(error).__name__
    if name_files:
        return StorageFailure(f"{error.filename or 'A file'}: {cause}.")
    return StorageFailure(f"The disk failed: {cause}.")


def explain_and_log(error: Exception, doing: str) -> SourcekeepError:
    """Explain an exception in a server or a worker, and log its code or, for a bug, its stack."""
    failure = explain(error)
    if isinstance(failure, Unexpected):
        stack = "".join(traceback.format_tb(error.__traceback__))
        log.error("%s failed with %s\n%s", doing, type(error).__name__, stack)
    else:
        log.warning("%s failed: %s", doing, failure.code, extra={"fields": {"code": failure.code}})
    return failure


def as_json(error: SourcekeepError) -> Failure:
    """Return an error as `--json` and a job's result give it."""
    return Failure(code=error.code, message=error.message, next_step=error.next_step)
