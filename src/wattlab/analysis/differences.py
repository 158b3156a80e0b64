"""The difference between two sets of values, with an interval where repeats allow one."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from wattlab.timeline.series import Floats

CONFIDENCE = 0.95  # of every interval in an analysis


def margin(a: Sequence[Floats], b: Sequence[Floats]) -> float | None:
    """Half the interval of the mean of `b[i].mean() - a[i].mean()`, over matched groups.

    One group gets Welch's interval, and several get Student's over the groups' differences.
    """
    if len(a) > 1:
        samples = [np.array([y.mean() - x.mean() for x, y in zip(a, b, strict=True)])]
    else:
        samples = [a[0], b[0]]
    if min(map(len, samples)) < 2 or all(np.ptp(sample) == 0 for sample in samples):
        return None
    parts = np.array([sample.var(ddof=1) / len(sample) for sample in samples])
    shares = parts / parts.sum()
    freedom = 1 / np.sum(shares**2 / [len(sample) - 1 for sample in samples])
    return float(stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(parts.sum()))
