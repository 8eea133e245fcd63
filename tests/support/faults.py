"""Fail, or be killed, in place of one durable write."""

import errno
import os
import sqlite3
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from sourcekeep.ledger.admin import copies
from sourcekeep.ledger.base import files
from sourcekeep.ledger.db import database, sqlite


@contextmanager
def failing_at(step, fail):
    """Calls `fail` in place of the given durable write. Yields the list of the writes reached."""
    reached = []

    def point(error):
        reached.append(error)
        if len(reached) == step:
            fail(error)

    def before_commit(transaction):
        @contextmanager
        def wrapped(target, *, write):
            with transaction(target, write=write) as db:
                yield db
                if write:
                    full = sqlite3.OperationalError("database or disk is full")
                    full.sqlite_errorcode = sqlite3.SQLITE_FULL
                    point(full if transaction is files.transaction.original else sqlite.explain(full))

        wrapped.original = transaction
        return wrapped

    def before_call(function):
        return lambda *arguments: (point(OSError(errno.ENOSPC, "No space left on device")), function(*arguments))[1]

    with ExitStack() as stack:
        for module, name, wrap in [
            (files, "transaction", before_commit),
            (database, "begin", before_commit),
            (files, "_sync", before_call),
            (copies, "between_files", before_call),
        ]:
            stack.enter_context(patch.object(module, name, wrap(getattr(module, name))))
        yield reached


def full_disk(keep, command, step):
    def fail(error):
        raise error

    with failing_at(step, fail) as reached:
        status, _, message = keep.run(*command)
    assert (status, "Error: " in message) == ((1, True) if len(reached) >= step else (0, False))
    keep.message = message
    return len(reached) >= step


def killed(keep, command, step):
    if (child := os.fork()) == 0:
        try:
            with failing_at(step, lambda error: os._exit(99)):
                os._exit(keep.run(*command)[0])
        finally:
            os._exit(98)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 99)
    return status == 99
