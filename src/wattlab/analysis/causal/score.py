"""The BGe score (Geiger and Heckerman 2002, corrected by Kuipers, Moffa and Heckerman 2014).

The prior has mean 0, one row's weight on that mean, two degrees of freedom beyond the number of
variables, and `scale` × the identity as its scatter matrix.
"""

import numpy as np
from scipy.special import gammaln

from wattlab.analysis.causal.subsets import sizes
from wattlab.timeline.series import Floats

_SPARE_FREEDOM = 2
_BLOCK_BITS = 16  # keeps each block's work in the CPU's cache


def log_evidence(data: Floats, scale: float) -> Floats:
    """The log marginal likelihood of each subset of the columns.

    A variable's score given its parents is that of the family less that of the parents.
    """
    rows, count = data.shape
    mean = data.mean(axis=0)
    scatter = (data - mean).T @ (data - mean) + rows / (rows + 1) * np.outer(mean, mean)
    scatter += scale * np.eye(count)

    freedom = _SPARE_FREEDOM + np.arange(count + 1)
    steps = gammaln((rows + freedom[1:]) / 2) - gammaln(freedom[1:] / 2)
    steps -= (np.log(rows + 1) + rows * np.log(np.pi)) / 2
    constant = np.r_[0, np.cumsum(steps)] + np.arange(count + 1) * freedom / 2 * np.log(scale)
    power = -(rows + freedom) / 2

    low = min(count, _BLOCK_BITS)
    order = np.r_[low:count, :low]
    outer, remainders = _determinants(scatter[np.ix_(order, order)][..., None], count - low)
    table, low_sizes = np.empty((len(outer), 1 << low)), sizes(low).astype(np.intp)
    for block, high_size in enumerate(sizes(count - low)):
        inner, _ = _determinants(remainders[..., block, None], low)
        table[block] = power[high_size:][low_sizes] * (inner + outer[block])
        table[block] += constant[high_size:][low_sizes]
    return table.ravel()


def _determinants(matrices: Floats, count: int) -> tuple[Floats, Floats]:
    """Log determinants of each subset of the first `count` variables, and its Schur complement."""
    found = np.zeros(1)
    for _ in range(count):
        pivot, edge, rest = matrices[0, 0], matrices[0, 1:], matrices[1:, 1:]
        found = np.concatenate([found, found + np.log(pivot)])
        matrices = np.concatenate([rest, rest - edge[:, None] * (edge / pivot)], axis=-1)
    return found, matrices
