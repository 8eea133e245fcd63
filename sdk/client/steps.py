"""Write a method once, for both the blocking and the awaiting client.

A method is a generator of steps. It yields a Request and is sent the reply, or yields a number of seconds to pause.
It does no I/O itself: the client on which it is called carries out each step.
"""

from collections.abc import Callable, Coroutine, Generator
from functools import wraps
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from sourcekeep.client.connection import Request

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Steps = Generator[Request | float, Any, Result]


class _Blocking(Protocol):
    def _run(self, steps: Steps[Result]) -> Result: ...


class _Awaiting(Protocol):
    async def _arun(self, steps: Steps[Result]) -> Result: ...


class method(Generic[Arguments, Result]):
    """Turns a generator of steps into a plain method on a Client, and a coroutine method on an AsyncClient."""

    def __init__(self, steps: Callable[Concatenate[Any, Arguments], Steps[Result]]):
        @wraps(steps)
        def blocking(client: _Blocking, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            return client._run(steps(client, *args, **kwargs))

        @wraps(steps)
        async def awaiting(client: _Awaiting, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            return await client._arun(steps(client, *args, **kwargs))

        self._blocking = blocking
        self._awaiting = awaiting

    @overload
    def __get__(self, client: None, owner: type) -> Callable[..., Any]: ...
    @overload
    def __get__(self, client: _Awaiting, owner: type) -> Callable[Arguments, Coroutine[Any, Any, Result]]: ...
    @overload
    def __get__(self, client: _Blocking, owner: type) -> Callable[Arguments, Result]: ...
    def __get__(self, client: object, owner: type) -> Any:
        function = self._awaiting if hasattr(owner, "_arun") else self._blocking
        if client is None:
            return function
        return MethodType(function, client)
