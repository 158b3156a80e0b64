"""The weight of each parent set of the members of one tier."""

from dataclasses import dataclass

import numpy as np

from wattlab.analysis.causal.subsets import log_total, sets_without, sums
from wattlab.timeline.series import Bools, Floats, Ints

_CHUNK = 1 << 16


@dataclass(frozen=True, eq=False)
class Families:
    """A parent set is a set of the tier's members together with a set of earlier variables."""

    evidence: Floats
    """A row for each set of members, and a column for each set of earlier variables."""
    edge_weight: float
    allowed: Bools
    required: Bools
    """Both have a row for each earlier variable and member, and a column for each member."""

    @property
    def members(self) -> int:
        return int(self.allowed.shape[1])

    @property
    def earlier(self) -> int:
        return len(self.allowed) - self.members

    def within(self, member: int) -> Floats:
        """For each set of the other members, summed over the earlier variables."""
        sets = sets_without(self.members, member)
        others = self.earlier + np.delete(np.arange(self.members), member)
        prior = self._prior(member, np.arange(self.earlier))
        parts = [log_total(self._scores(member, part) + prior) for part in self._chunks(sets)]
        return np.concatenate(parts) + self._prior(member, others)

    def earlier_given(self, member: int, sets: Ints, weights: Floats) -> Floats:
        """How likely each set of earlier parents is, if `sets` of members have these chances."""
        prior = self._prior(member, np.arange(self.earlier))
        total = np.zeros(len(prior))
        for places in self._chunks(np.arange(len(sets))):
            scores = self._scores(member, sets[places]) + prior
            chances = np.exp(scores - scores.max(axis=1, keepdims=True))
            total += (weights[places] / chances.sum(axis=1)) @ chances
        return total

    def _scores(self, member: int, sets: Ints) -> Floats:
        scores: Floats = self.evidence[sets | 1 << member] - self.evidence[sets]
        return scores

    def _prior(self, member: int, parents: Ints) -> Floats:
        taken = sums(np.where(self.allowed[parents, member], self.edge_weight, -np.inf))
        passed_over = sums(np.where(self.required[parents, member], -np.inf, 0.0))[::-1]
        prior: Floats = taken + passed_over
        return prior

    def _chunks(self, sets: Ints) -> list[Ints]:
        step = max(_CHUNK >> self.earlier, 1)
        return [sets[start : start + step] for start in range(0, len(sets), step)]
