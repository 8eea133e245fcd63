"""What stands around every method of the library, as the HTTP guard stands around every route."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from pydantic import ConfigDict, ValidationError, validate_call

from sourcekeep.api.operations import failures
from sourcekeep.errors import SourcekeepError, UsageError
from sourcekeep.ledger.base.validation import describe


class _Front(Protocol):
    def _begin_call(self) -> None: ...


Front = TypeVar("Front", bound=_Front)
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_VALIDATION = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False, defer_build=True)


def guarded(
    method: Callable[Concatenate[Front, Arguments], Result],
) -> Callable[Concatenate[Front, Arguments], Result]:
    """Check a method's arguments against their annotations, and let only our own errors out of it."""

    @wraps(method)
    def explaining(front: Front, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with our_errors():
            front._begin_call()
            return method(front, *args, **kwargs)

    validating = validate_call(config=_VALIDATION)(explaining)

    @wraps(method)
    def run(front: Front, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return validating(front, *args, **kwargs)
        except ValidationError as error:
            raise UsageError(f"The arguments of {method.__name__} are not valid. {describe(error)}.") from None

    return run


@contextmanager
def our_errors() -> Iterator[None]:
    """Raise any exception as the error that the other fronts would report. The original stays as its cause."""
    try:
        yield
    except SourcekeepError:
        raise
    except Exception as error:
        raise failures.explain(error, name_files=True) from error
