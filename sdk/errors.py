"""Errors that carry a code, an exit status, an HTTP status and a next step."""

from collections.abc import Mapping


class SourcekeepError(Exception):
    """Something could not be done. The message says what and why; `next_step` says what to do."""

    code = "error"
    exit_status = 1
    http_status = 400

    def __init__(self, message: str, next_step: str | None = None, *, details: Mapping[str, object] | None = None):
        super().__init__(message)
        self.message = message
        self.next_step = next_step
        self.details = dict(details or {})

    def __reduce__(self) -> tuple[object, ...]:
        """Let it be pickled, whatever arguments its class takes."""
        return Exception.__new__, (type(self), *self.args), vars(self)


class UsageError(SourcekeepError):
    code = "usage"
    exit_status = 2
    http_status = 422


class BadInput(SourcekeepError):
    code = "bad_input"
    http_status = 422


class BadSetting(SourcekeepError):
    code = "bad_setting"
    http_status = 422


class NotFound(SourcekeepError):
    code = "not_found"
    http_status = 404


class Conflict(SourcekeepError):
    code = "conflict"
    http_status = 409


class PreviewChanged(Conflict):
    """What was confirmed is no longer what would be done, so nothing was done."""

    code = "preview_changed"


class TooLarge(SourcekeepError):
    code = "too_large"
    http_status = 413


class RateLimited(SourcekeepError):
    code = "rate_limited"
    http_status = 429


class Unreachable(SourcekeepError):
    """The client got no answer from Sourcekeep, so the request may or may not have been carried out."""

    code = "unreachable"
    http_status = 503


class TimedOut(SourcekeepError):
    code = "timed_out"
    http_status = 503


class MissingExtra(SourcekeepError):
    code = "missing_extra"
    http_status = 503

    def __init__(self, need: str, extra: str):
        super().__init__(
            f"{need} needs the '{extra}' extra, which is not installed.",
            f"in a clone of Sourcekeep, run: pip install '.[{extra}]'",
        )


class StorageFailure(SourcekeepError):
    code = "storage"
    http_status = 503


class Unfinished(StorageFailure):
    """The request has taken effect. An outage holds up its last steps, which will be taken without being asked for."""

    code = "unfinished"


class KeyMissing(SourcekeepError):
    code = "key_missing"
    http_status = 503


class Unauthenticated(SourcekeepError):
    code = "unauthenticated"
    exit_status = 5
    http_status = 401


class Denied(SourcekeepError):
    code = "denied"
    exit_status = 5
    http_status = 403


class PolicyUnavailable(Denied):
    """The policy engine gave no usable answer, which denies."""

    code = "policy_unavailable"
    http_status = 503


class Stopped(SourcekeepError):
    """A limit, a gate or a failing model ended a job; `code` says which."""

    exit_status = 6
    http_status = 503

    def __init__(self, code: str, message: str, next_step: str | None = None):
        super().__init__(message, next_step)
        self.code = code


class IntegrityFailure(SourcekeepError):
    code = "integrity"
    exit_status = 7
    http_status = 503


class OutOfStep(IntegrityFailure):
    """The database is older than the journal, or the journal is gone."""

    code = "out_of_step"
