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

    async def await_items(*args: Any, **kwargs: Any) -> Any:
        with context():
            items = function(*args, **kwargs)
            resume, value = items.asend, None
            while True:
                try:
                    item = await resume(value)
                except StopAsyncIteration:
                    return
                try:
                    resume, value = items.asend, (yield item)
                except GeneratorExit:
                    await items.aclose()
                    raise
                except BaseException as error:  # noqa: BLE001 - the generator's own to handle
                    resume, value = items.athrow, error

    wrapper: Callable[..., Any] = call
    if inspect.iscoroutinefunction(function):
        wrapper = await_call
    elif inspect.isgeneratorfunction(function):
        wrapper = iterate
    elif inspect.isasyncgenfunction(function):
        wrapper = await_items
    return cast(F, functools.wraps(function)(wrapper))
