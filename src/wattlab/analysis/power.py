"""The smallest effects that a design can detect, before or after it has run."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, stats

from wattlab.analysis.regression import CONFIDENCE, Coefficient, Obstacle, fit
from wattlab.timeline.series import Floats

POWER = 0.8
_MIN_NOISE_FREEDOM = 3

ASSUMED_NOISE_SD = 0.05


@dataclass(frozen=True)
class Detectable:
    effect: float
    """Per unit of the column: a true effect this large has its interval exclude 0 with `power`."""
    variance_inflation: float
    """How many times the runs it takes, because the column moves with the others."""


def detectable_effects(
    x: Floats, clusters: NDArray[np.intp], noise_sd: float, power: float = POWER
) -> list[Detectable | Obstacle]:
    """An entry for each column of `x`, as `regression.fit` would estimate it. None is constant.

    The noise has the standard deviation `noise_sd`, and is independent from row to row.
    """
    # Obstacles and degrees of freedom depend on the design alone, so any outcome will do.
    trial = fit(x, np.random.default_rng(0).normal(size=len(x)), clusters)
    spread = x.std(axis=0)
    weights = np.linalg.pinv((x - x.mean(axis=0)) / spread, 1e-8)
    variances = (weights**2).sum(axis=1)
    return [
        Detectable(
            float(_errors_needed(found.degrees_of_freedom, power) * noise_sd * variance**0.5 / sd),
            float(variance * len(x)),
        )
        if isinstance(found, Coefficient)
        else found
        for found, variance, sd in zip(trial.coefficients, variances, spread, strict=True)
    ]


def residual_sd(x: Floats, y: Floats) -> float | None:
    """The noise around a fit of `y` on an intercept and `x`; `None` with too few rows to tell."""
    spread = x.std(axis=0)
    design = np.column_stack([np.ones(len(y)), (x - x.mean(axis=0)) / np.where(spread, spread, 1)])
    coefficients, _, rank, _ = np.linalg.lstsq(design, y, rcond=1e-8)
    if (freedom := len(y) - rank) < _MIN_NOISE_FREEDOM:
        return None
    return float(np.linalg.norm(y - design @ coefficients) / freedom**0.5)


def _errors_needed(freedom: float, power: float) -> float:
    """The effect, in standard errors, that a two-sided t test finds with the chance `power`."""
    critical = float(stats.t.ppf((1 + CONFIDENCE) / 2, freedom))
    return float(
        optimize.brentq(
            lambda shift: stats.nct.sf(critical, freedom, shift) - power, 0, 2.5 * critical + 1
        )
    )
