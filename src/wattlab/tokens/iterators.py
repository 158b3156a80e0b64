"""Timing the items of any iterator as tokens."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from typing import Any, TypeVar

from wattlab.tokens.turn import Turn

T = TypeVar("T")


def follow(tokens: Iterable[T], begin: Callable[[], Turn]) -> Iterator[T]:
    with begin() as turn:
        for item in tokens:
            _note(turn, item)
            yield item


async def follow_async(tokens: AsyncIterable[T], begin: Callable[[], Turn]) -> AsyncIterator[T]:
    with begin() as turn:
        async for item in tokens:
            _note(turn, item)
            yield item


def _note(turn: Turn, item: Any) -> None:
    """An id, a text or a pair of the two is a token. Anything else is a chunk of unknown size."""
    if isinstance(item, str | bytes):
        turn.token(None, item)
    elif (token_id := _id(item)) is not None:
        turn.token(token_id)
    elif isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], str | bytes):
        turn.token(_id(item[0]), item[1])
    else:
        turn.token(count=None)


def _id(item: Any) -> int | None:
    try:
        number: int = item.__index__()
    except (AttributeError, TypeError):
        return None
    return number if 0 <= number < 2**53 else None
