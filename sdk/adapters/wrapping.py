"""A stand-in for another library's object, and the guard that keeps our faults out of the agent."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial, update_wrapper
from typing import Any, TypeVar, cast

from sourcekeep.capture.capture import Capture

T = TypeVar("T")
Hooks = Mapping[str, Callable[..., Any]]  # by method; each is given the wrapped method, then its arguments


def wrap(inner: T, hooks: Hooks) -> T:
    """Wrapping again replaces the hooks, so that nothing is captured twice."""
    if type(inner) is _Wrapper:
        inner = vars(inner)["_wrapped"]
    return cast(T, _Wrapper(inner, hooks))


@contextmanager
def harmless(capture: Capture) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        capture._failed(error)


class _Wrapper:
    """Frameworks test the classes, attributes and signatures of what they are given, so all three show through."""

    def __init__(self, inner: object, hooks: Hooks):
        vars(self).update(_wrapped=inner, _hooks=hooks)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._wrapped)

    def __getattr__(self, name: str) -> Any:
        found = getattr(vars(self).get("_wrapped"), name)
        hook = vars(self).get("_hooks", {}).get(name)
        return update_wrapper(partial(hook, found), found) if hook else found

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._wrapped, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._wrapped, name)

    def __repr__(self) -> str:
        return f"<captured {self._wrapped!r}>"

    def __copy__(self) -> object:
        return _Wrapper(copy.copy(self._wrapped), self._hooks)

    def __deepcopy__(self, memo: dict[int, Any]) -> object:
        return _Wrapper(copy.deepcopy(self._wrapped, memo), self._hooks)

    def __enter__(self) -> object:
        self._wrapped.__enter__()
        return self

    def __exit__(self, *failure: object) -> Any:
        return self._wrapped.__exit__(*failure)

    async def __aenter__(self) -> object:
        await self._wrapped.__aenter__()
        return self

    async def __aexit__(self, *failure: object) -> Any:
        return await self._wrapped.__aexit__(*failure)
