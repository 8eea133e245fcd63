"""Name the caller's tenant in the advice of an operation's result or error, so that every front gives it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import is_dataclass
from typing import Any, TypeVar

from sourcekeep.errors import SourcekeepError
from sourcekeep.ledger.base.suggestions import name_tenant, name_tenant_in_prose
from sourcekeep.results import Skipped

Result = TypeVar("Result")

_STEP_FIELDS = ("next_step", "fix")
_PROSE_FIELDS = ("message", "warning", "warnings", "fault", "incomplete")


def for_tenant(result: Result, tenant: str) -> Result:
    """Return a result in which each suggested command names the tenant.

    Only the fields that hold our own advice are changed. Stored text stays as it is, and so do signed documents, which
    are dicts.
    """
    if tenant == "default":
        return result
    named: Result = _named(result, tenant)
    return named


def address_error(error: SourcekeepError, tenant: str) -> None:
    """Name the tenant in the commands that an error suggests."""
    error.message = name_tenant_in_prose(error.message, tenant)
    if error.next_step:
        error.next_step = name_tenant(error.next_step, tenant)


@contextmanager
def errors_for_tenant(tenant: str) -> Iterator[None]:
    """Name the tenant in the advice of any error that the block raises."""
    try:
        yield
    except SourcekeepError as error:
        address_error(error, tenant)
        raise


def _named(value: Any, tenant: str) -> Any:
    """Return a copy of a dataclass, or of a list of them, with the tenant named. Without advice, it is not copied."""
    if isinstance(value, list) and value and is_dataclass(value[0]):
        entries = [_named(entry, tenant) for entry in value]
        is_same = all(new is old for new, old in zip(entries, value, strict=True))
        return value if is_same else entries
    if not is_dataclass(type(value)):
        return value

    named = value
    for name in value.__dataclass_fields__:
        old = getattr(value, name, None)
        new = _named_field(value, name, old, tenant)
        if new is not old:
            named = copy(named)
            object.__setattr__(named, name, new)  # The class may be frozen.
    return named


def _named_field(owner: object, name: str, value: Any, tenant: str) -> Any:
    if name in _STEP_FIELDS:
        return _rewritten(value, name_tenant, tenant)
    if name in _PROSE_FIELDS or (name == "reason" and isinstance(owner, Skipped)):  # A hold's reason is the user's.
        return _rewritten(value, name_tenant_in_prose, tenant)
    if value is None or isinstance(value, str):
        return value
    return _named(value, tenant)


def _rewritten(value: Any, rewrite: Callable[[str, str], str], tenant: str) -> Any:
    if isinstance(value, str):
        return rewrite(value, tenant)
    if isinstance(value, list) and value:
        return [_rewritten(entry, rewrite, tenant) for entry in value]
    return value
