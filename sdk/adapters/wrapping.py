"""A stand-in for another library's object, which passes calls of chosen methods through our hooks."""

import copy
from collections.abc import Callable, Mapping
from functools import partial, update_wrapper
from typing import Any, TypeVar, cast

T = TypeVar("T")
Method = Callable[..., Any]
Hooks = Mapping[str, Method]  # by the method's name


def wrap(inner: T, hooks: Hooks) -> T:
    """Return a stand-in for `inner`. A hook is called in its method's place, with that method and then its arguments.

    Wrapping a stand-in again replaces its hooks, so that nothing is captured twice.
    """
    if type(inner) is _Wrapper:
        inner = vars(inner)["_wrapped"]
    return cast(T, _Wrapper(inner, hooks))


class _Wrapper:
    """Frameworks test the classes, attributes and signatures of what they are given, so all three show through."""

    def __init__(self, inner: object, hooks: Hooks):
        vars(self).update(_wrapped=inner, _hooks=hooks)  # Plain assignment would set them on `inner`.

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._wrapped)

    def __getattr__(self, name: str) -> Any:
        # While it is being unpickled, a wrapper has no state, and `self._wrapped` would recurse.
        state = vars(self)
        attribute = getattr(state.get("_wrapped"), name)
        hook = state.get("_hooks", {}).get(name)
        if hook is None:
            return attribute
        return update_wrapper(partial(hook, attribute), attribute)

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
