"""Tables with an entry for every subset, indexed by its bits. Weights are natural logarithms."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from wattlab.timeline.series import Floats, Ints

# A weight this far below another adds less than rounding does.
_NEGLIGIBLE = -50.0

T = TypeVar("T", bound=np.number[Any])


def sizes(count: int) -> NDArray[np.int8]:
    """How many members each subset of `count` things has."""
    return sums(np.ones(count, dtype=np.int8))


def sums(values: NDArray[T]) -> NDArray[T]:
    """The sum over each subset of the last axis."""
    count = values.shape[-1]
    table = np.zeros((*values.shape[:-1], 1 << count), dtype=values.dtype)
    for bit in range(count):
        table[..., 1 << bit : 2 << bit] = table[..., : 1 << bit] + values[..., bit, None]
    return table


def marginals(table: Floats) -> Floats:
    """For each bit, the plain sum along the last axis of the entries that have it."""
    found = np.zeros((*table.shape[:-1], table.shape[-1].bit_length() - 1))
    for bit in reversed(range(found.shape[-1])):
        without, having = table[..., : 1 << bit], table[..., 1 << bit :]
        found[..., bit] = having.sum(axis=-1)
        table = without + having
    return found


def over_subsets(weights: Floats) -> Floats:
    """For each set, the total weight of its subsets."""
    half = len(weights) // 2
    table, spare, low = weights.copy(), np.empty_like(weights), np.empty(half)
    # Each pass adds over the lowest bit and moves it to the top, so all writes are contiguous.
    # Spelled out like this, it is several times as fast as `np.logaddexp`.
    with np.errstate(invalid="ignore"):
        for _ in range(half.bit_length()):
            without, high = spare[:half], spare[half:]
            without[:] = table[::2]
            np.minimum(without, table[1::2], out=low)
            np.maximum(without, table[1::2], out=high)
            low -= high
            np.exp(np.fmax(low, _NEGLIGIBLE, out=low), out=low)
            low += 1
            high += np.log(low, out=low)
            table, spare = spare, table
    return table


def over_supersets(weights: Floats) -> Floats:
    return over_subsets(weights[::-1])[::-1]


def log_total(weights: Floats) -> Floats:
    """The total weight along the last axis."""
    top = finite(weights.max(axis=-1, keepdims=True))
    with np.errstate(divide="ignore"):
        total: Floats = np.log(np.exp(weights - top).sum(axis=-1)) + top[..., 0]
    return total


def finite(scale: Floats) -> Floats:
    """A scale that can be subtracted, also where every weight is impossible."""
    return np.where(np.isfinite(scale), scale, 0.0)


def drop_bit(sets: Ints, bit: int | Ints) -> Ints:
    """Sets without `bit`, renumbered among the other bits."""
    low = (1 << bit) - 1
    return (sets & low) | ((sets >> 1) & ~low)


def sets_without(count: int, bit: int) -> Ints:
    """The inverse of `drop_bit`, for every set in order."""
    sets, low = np.arange(1 << (count - 1)), (1 << bit) - 1
    return (sets & low) | ((sets & ~low) << 1)
