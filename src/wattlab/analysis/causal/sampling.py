"""Independent draws of a tier's graph from its posterior; no Markov chain is involved."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from wattlab.analysis.causal.families import Families
from wattlab.analysis.causal.subsets import drop_bit, sets_without, sums
from wattlab.timeline.series import Floats, Ints

# Parent sets that are less likely than this are searched only if no other fits.
_RARE = 1e-12

# The members that some draws have placed, and those of them that form the latest layer.
_Stage = tuple[int, int]


def draw_parents(
    families: Families,
    within: Floats,
    reach: Floats,
    behind: Floats,
    chances: list[Floats],
    count: int,
    rng: np.random.Generator,
    *,
    layered: bool,
) -> Ints:
    """For each draw and member, its parents as bits: the earlier variables, then the members."""
    members = families.members
    sets = [sets_without(members, member) for member in range(members)]
    common = [np.flatnonzero(chance > _RARE) for chance in chances]
    parents = np.zeros((count, members), dtype=np.int64)
    for (placed, layer), member, draws in _place(reach, behind, count, rng, layered):
        for places in (common[member], np.arange(len(sets[member]))):
            options = sets[member][places]
            fits = places[((options & ~placed) == 0) & (((options & layer) != 0) | (not layer))]
            if np.isfinite(within[member, fits]).any():
                break
        weights = np.exp(within[member, fits] - within[member, fits].max())
        parents[draws, member] = sets[member][fits[_choose(weights, len(draws), rng)]]

    drawn = parents << families.earlier
    for member in range(members if families.earlier else 0):
        for own, draws in _groups(parents[:, member], np.arange(count)):
            chance = families.earlier_given(member, np.array([own]), np.ones(1))
            drawn[draws, member] |= _choose(chance, len(draws), rng)
    return drawn


def _place(
    reach: Floats, behind: Floats, count: int, rng: np.random.Generator, layered: bool
) -> Iterator[tuple[_Stage, int, Ints]]:
    """Add members from the top: one at a time for an order, or a layer of roots at a time."""
    waiting: dict[int, dict[int, list[Ints]]] = defaultdict(lambda: defaultdict(list))
    waiting[0][0].append(np.arange(count))
    while (placed := min(waiting)) != len(behind) - 1:
        rest = np.array([member for member in range(len(reach)) if not placed >> member & 1])
        own = reach[rest, drop_bit(np.array(placed), rest)]
        added = sums(1 << rest) if layered else 1 << rest
        weights = np.exp((sums(own) if layered else own) + behind[placed | added] - behind[placed])
        if layered:
            weights = _exactly(weights)
        for layer, groups in waiting.pop(placed).items():
            draws = np.concatenate(groups)
            fit = _below(own, reach[rest, drop_bit(np.array(placed ^ layer), rest)]) if layer else 1
            for new, chosen in _groups(added[_choose(weights * fit, len(draws), rng)], draws):
                waiting[placed | new][new if layered else 0].append(chosen)
                for member in rest[new >> rest & 1 == 1]:
                    yield (placed, layer), int(member), chosen


def _exactly(at_least: Floats) -> Floats:
    """From the chance that a set is among the roots to the chance that it is all of them."""
    for bit in range(len(at_least).bit_length() - 1):
        halves = at_least.reshape(-1, 2, 1 << bit)
        halves[:, 0] -= halves[:, 1]
    at_least[0] = 0
    return np.maximum(at_least, 0)


def _below(reach: Floats, reach_without_layer: Floats) -> Floats:
    """For each set of roots, the chance that every one has a parent in the latest layer."""
    with np.errstate(divide="ignore", invalid="ignore"):
        each = np.fmax(-np.expm1(reach_without_layer - reach), 0)
        every: Floats = np.exp(sums(np.log(each)))
    return every


def _choose(weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    running = np.cumsum(weights)
    chosen: Ints = running.searchsorted(rng.random(count) * running[-1], side="right")
    return chosen


def _groups(keys: Ints, draws: Ints) -> Iterator[tuple[int, Ints]]:
    for key in np.unique(keys):
        yield int(key), draws[keys == key]
