"""Tables with an entry for every subset, indexed by its bits. Weights are natural logarithms."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from wattlab.timeline.series import Floats, Ints

# A weight this far below another adds less than rounding does.
_NEGLIGIBLE = 60.0
_BAND = 640.0  # a float's logarithm lies within about 708 of 0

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
    """For each set, the total weight of its subsets.

    Plain sums are far quicker than sums of logarithms, but hold only a band of magnitudes. So the
    heaviest sets are settled first; no set that is left has one of those as a subset.
    """
    totals, left = np.full(len(weights), -np.inf), weights.copy()
    while np.isfinite(top := left.max()):
        shifted = left - (top - _BAND)
        plain = np.exp(shifted, out=np.zeros(len(left)), where=shifted > -_BAND - _NEGLIGIBLE)
        for bit in range(len(left).bit_length() - 1):
            halves = plain.reshape(-1, 2, 1 << bit)
            # NumPy is slow over many short rows, so those go a column at a time.
            for column in range(1 << bit) if bit < 3 else [slice(None)]:
                halves[:, 1, column] += halves[:, 0, column]
        settled = (plain > np.exp(-_BAND)) & (totals == -np.inf)
        np.add(np.log(plain, out=plain, where=settled), top - _BAND, out=totals, where=settled)
        left[settled] = -np.inf
    return totals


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
    sets = np.arange(1 << (count - 1))
    return sets + (sets >> bit << bit)
