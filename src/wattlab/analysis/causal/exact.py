"""Exact posterior edge probabilities. Edges never point to an earlier tier, so each tier's graph
is independent of the others' and is summed over on its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from wattlab.analysis.causal.families import Families
from wattlab.analysis.causal.graph_sums import order_modular, structure_modular
from wattlab.analysis.causal.sampling import draw_parents
from wattlab.analysis.causal.score import log_evidence
from wattlab.analysis.causal.subsets import (
    finite,
    marginals,
    over_subsets,
    over_supersets,
    sets_without,
)
from wattlab.errors import WattlabError
from wattlab.timeline.series import Bools, Floats

GraphPrior = Literal["structure-modular", "order-modular"]

SCALE = 0.1
# Memory doubles with each variable, and the structure-modular time triples with each in a tier.
MAX_VARIABLES = 26
MAX_TIER: dict[GraphPrior, int] = {"structure-modular": 17, "order-modular": 21}
_DEFAULT_STRUCTURE_TIER = 15
_UNLIKELY = 1e-18


@dataclass(frozen=True, eq=False)
class Posterior:
    prior: GraphPrior
    edges: Floats
    """The probability that the row's variable is a parent of the column's."""
    graphs: Bools
    """Independent draws, each laid out as `edges`."""


def default_edge_prior(count: int) -> float:
    """Two edges for each variable, but never more than every other pair."""
    return min(4 / max(count - 1, 1), 0.5)


def permitted(tiers: Sequence[int], roots: int) -> Bools:
    """The first `roots` variables have no parents; `tiers` are the sizes of the groups after."""
    rank = np.repeat(np.arange(len(tiers) + 1), [roots, *tiers])
    pairs: Bools = (rank[:, None] <= rank) & (rank > 0) & ~np.eye(len(rank), dtype=bool)
    return pairs


def choose_prior(tiers: Sequence[int], roots: int, prior: GraphPrior | None = None) -> GraphPrior:
    """Refuses what is past the limits, before any memory is taken."""
    count, largest = roots + sum(tiers), max(tiers, default=0)
    if count > MAX_VARIABLES:
        raise WattlabError(
            f"{count} variables are more than the {MAX_VARIABLES} that can be done exactly. "
            "Leave some out, or use --engine dibs for an approximation."
        )
    if prior is None:
        prior = "structure-modular" if largest <= _DEFAULT_STRUCTURE_TIER else "order-modular"
    if largest > MAX_TIER[prior]:
        raise WattlabError(
            f"{largest} variables in one tier are more than the {MAX_TIER[prior]} that the {prior} "
            "prior can do exactly. Split them into tiers, or leave some out."
        )
    return prior


def posterior(
    data: Floats,
    tiers: Sequence[int],
    roots: int = 0,
    *,
    prior: GraphPrior | None = None,
    scale: float = SCALE,
    edge_prior: float | None = None,
    forbidden: Bools | None = None,
    required: Bools | None = None,
    draws: int = 0,
    seed: int = 0,
    on_progress: Callable[[float], None] = lambda _: None,
) -> Posterior:
    """The columns of `data` are the roots and then each tier. Progress runs from 0 to 1."""
    prior, count = choose_prior(tiers, roots, prior), data.shape[1]
    nothing = np.zeros((count, count), dtype=bool)
    allowed = permitted(tiers, roots) & ~(nothing if forbidden is None else forbidden)
    required = nothing if required is None else required
    if (required & ~allowed).any() or np.linalg.matrix_power(required, count).any():
        raise WattlabError(
            "No graph has all the required edges: one is forbidden, points to an earlier tier, "
            "or closes a cycle. Remove it."
        )
    chance = default_edge_prior(count) if edge_prior is None else edge_prior
    evidence, rng = log_evidence(data, scale), np.random.default_rng(seed)
    edges, graphs = np.zeros((count, count)), np.zeros((draws, count, count), dtype=bool)
    ends = roots + np.cumsum(tiers)
    work, done = float(np.sum(2.0 * np.array(tiers) * 2.0**ends)), 0.0

    for size, end in ((size, int(end)) for size, end in zip(tiers, ends, strict=True) if size):

        def step(amount: float = 2.0**end) -> None:
            nonlocal done
            done += amount
            on_progress(done / work)

        part = np.s_[:end, end - size : end]
        table = evidence[: 1 << end].reshape(1 << size, -1)
        families = Families(table, np.log(chance / (1 - chance)), allowed[part], required[part])
        edges[part], graphs[:, :end, end - size : end] = _tier(families, prior, draws, rng, step)
    return Posterior(prior, np.clip(edges, 0, 1), graphs)


def _tier(
    families: Families,
    prior: GraphPrior,
    draws: int,
    rng: np.random.Generator,
    step: Callable[[], None],
) -> tuple[Floats, Bools]:
    members, earlier = families.members, families.earlier
    within, reach = np.empty((2, members, 1 << (members - 1)))
    for member in range(members):
        within[member] = families.within(member)
        within[member] -= within[member].max()  # keeps the sums' logarithms small, and so precise
        reach[member] = over_subsets(within[member])
        step()
    layered = prior == "structure-modular"
    sums = structure_modular(reach) if layered else order_modular(reach)

    edges, chances = np.zeros((earlier + members, members)), sums.upstream
    for member in range(members):
        chance = np.exp(within[member] + over_supersets(chances[member] - finite(reach[member])))
        chances[member] = chance
        edges[earlier:, member] = np.insert(marginals(chance), member, 0)
        if earlier:
            likely = chance > _UNLIKELY
            sets = sets_without(members, member)[likely]
            edges[:earlier, member] = marginals(
                families.earlier_given(member, sets, chance[likely])
            )
        step()
    if not draws:
        return edges, np.zeros((0, *edges.shape), dtype=bool)
    parents = draw_parents(
        families, within, reach, sums.behind, chances, draws, rng, layered=layered
    )
    return edges, (parents[:, None, :] >> np.arange(len(edges))[:, None] & 1) == 1
