"""Sums over all acyclic graphs on the members of one tier, by dynamic programming over subsets.

`reach[j]` is the total weight of member j's parent sets within each set of the other members.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wattlab.analysis.causal.subsets import (
    drop_bit,
    finite,
    log_total,
    marginals,
    sets_without,
    sizes,
    sums,
)
from wattlab.timeline.series import Floats, Ints

_CHUNK = 1 << 17


@dataclass(frozen=True, eq=False)
class Sums:
    ahead: Floats
    """For each set, the weight of the graphs on it."""
    behind: Floats
    """For each set, the weight of the ways to attach the other members below it."""
    upstream: list[Floats]
    """For each member and set of the others, the log probability that just those may be its
    parents: its predecessors in the order, or its non-descendants in the graph."""


def order_modular(reach: Floats) -> Sums:
    """Each graph counts once for each order that it fits (Koivisto 2006)."""
    ahead, behind = _over_orders(reach)
    upstream = []
    for member, own in enumerate(reach):
        sets = sets_without(len(reach), member)
        upstream.append(ahead[sets] + own + behind[sets | 1 << member] - behind[0])
    return Sums(ahead, behind, upstream)


def structure_modular(reach: Floats) -> Sums:
    """Each graph counts once, by inclusion and exclusion (Tian and He 2009).

    The sums over orders exceed these by a factorial at most, so they serve as scales.
    """
    count = len(reach)
    ahead_scale, behind_scale = map(finite, _over_orders(reach))
    ahead, behind = np.full((2, 1 << count), -np.inf)
    scaled = np.zeros(1 << count)
    scaled[0], behind[-1] = 1.0, 0.0
    for sets, rest in _levels(reach, range(count), every_subset=True):
        ahead[sets] = _log(scaled[sets]) + ahead_scale[sets]
        grown, weight, sign = _extensions(reach, sets, rest)
        terms = sign * np.exp(ahead[sets, None] + weight - ahead_scale[grown])
        scaled += np.bincount(grown.ravel(), terms.ravel(), len(scaled))
    ahead[-1] = _log(scaled[-1:])[0] + ahead_scale[-1]

    upstream = np.full(reach.shape, -np.inf)
    for sets, rest in _levels(reach, range(count)[::-1], every_subset=True):
        grown, weight, sign = _extensions(reach, sets, rest)
        terms = sign * np.exp(behind[grown] + weight - behind_scale[sets, None])
        behind[sets] = _log(terms.sum(axis=1)) + behind_scale[sets]
        share = ahead[sets] + behind_scale[sets] - ahead[-1]
        upstream[rest, drop_bit(sets[:, None], rest)] = _log(marginals(terms)) + share[:, None]
    return Sums(ahead, behind, list(upstream))


def _over_orders(reach: Floats) -> tuple[Floats, Floats]:
    count = len(reach)
    ahead, behind = np.zeros((2, 1 << count))
    # The complements of one level's sets are the next level of the other direction.
    for sets, rest in _levels(reach, range(count)[::-1]):
        sets, others = sets[:, None], sets[:, None] ^ (len(ahead) - 1)
        behind[sets[:, 0]] = log_total(reach[rest, drop_bit(sets, rest)] + behind[sets | 1 << rest])
        fewer = others ^ 1 << rest
        ahead[others[:, 0]] = log_total(reach[rest, drop_bit(fewer, rest)] + ahead[fewer])
    return ahead, behind


def _levels(
    reach: Floats, levels: range, *, every_subset: bool = False
) -> Iterator[tuple[Ints, Ints]]:
    """Chunks of sets of one size, each set with the members that it lacks."""
    count = len(reach)
    size, members = sizes(count), np.arange(count)
    for level in levels:
        sets, lacking = np.flatnonzero(size == level), count - level
        step = max(_CHUNK // (1 << lacking if every_subset else count), 1)
        for start in range(0, len(sets), step):
            chunk = sets[start : start + step]
            absent = (chunk[:, None] & 1 << members) == 0
            yield chunk, np.nonzero(absent)[1].reshape(len(chunk), lacking)


def _extensions(reach: Floats, sets: Ints, rest: Ints) -> tuple[Ints, Floats, Floats]:
    """Each set with each subset of `rest` added as sinks: the union, the weight and the sign."""
    grown = sets[:, None] | sums(1 << rest)
    weight = sums(reach[rest, drop_bit(sets[:, None], rest)])
    weight[:, 0] = -np.inf  # at least one is added
    return grown, weight, 2.0 * (sizes(rest.shape[1]) % 2) - 1


def _log(values: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(values, 0))  # rounding can leave a trace below 0
