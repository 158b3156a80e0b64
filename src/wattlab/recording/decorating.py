"""Using a context manager as a decorator. `contextlib`'s would not wait for a coroutine."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def decorate(function: F, context: Callable[[], AbstractContextManager[Any]]) -> F:
    import inspect  # slow to import, and most jobs decorate nothing

    def call(*args: Any, **kwargs: Any) -> Any:
        with context():
            return function(*args, **kwargs)

    async def await_call(*args: Any, **kwargs: Any) -> Any:
        with context():
            return await function(*args, **kwargs)

    def iterate(*args: Any, **kwargs: Any) -> Any:
        with context():
            return (yield from function(*args, **kwargs))

    wrapper: Callable[..., Any] = call
    if inspect.iscoroutinefunction(function):
        wrapper = await_call
    elif inspect.isgeneratorfunction(function):
        wrapper = iterate
    return cast(F, functools.wraps(function)(wrapper))
