import numpy as np
import pytest

from wattlab.timeline.intervals import Intervals
from wattlab.timeline.thinning import occupancy, thin


@pytest.mark.parametrize("seed", range(40))
def test_thinning_keeps_each_extreme_and_invents_nothing(seed):
    rng = np.random.default_rng(seed)
    count, bins = int(rng.integers(10, 2000)), int(rng.integers(1, 60))
    t_s = 1e5 + np.cumsum(rng.uniform(0.05, 0.15, count) + 500 * (rng.random(count) < 0.003))
    values = np.where(rng.random(count) < 0.05, np.nan, rng.normal(300, 50, count))
    kept_s, kept = thin(t_s, values, bins, longest_gap_s=10)

    good, drawn = np.isfinite(values), np.isfinite(kept)
    t_s, values = t_s[good], values[good]
    assert (np.diff(kept_s) > 0).all()
    assert set(zip(kept_s[drawn], kept[drawn], strict=True)) <= set(zip(t_s, values, strict=True))
    assert (kept_s[0], kept_s[-1]) == (t_s[0], t_s[-1])
    assert drawn.sum() <= 2 * bins + 2 + 2 * (~drawn).sum()
    assert len(t_s) > 2 * bins or drawn.sum() == len(t_s)

    width_s = (t_s[-1] - t_s[0]) / bins
    stretch = np.minimum((t_s - t_s[0]) // width_s, bins - 1)
    for part in (values[stretch == number] for number in np.unique(stretch)):
        assert {part.min(), part.max()} <= set(kept)
    for before in np.flatnonzero(np.diff(t_s) > max(width_s, 10)):
        between = (t_s[before] < kept_s) & (kept_s < t_s[before + 1])
        assert np.isnan(kept[between]).tolist() == [True]


@pytest.mark.parametrize("seed", range(20))
def test_occupancy_agrees_with_counting_ticks(seed):
    rng = np.random.default_rng(seed)
    starts = rng.integers(0, 1000, seed)
    ends = starts + rng.integers(0, 120, seed)
    ticks = np.arange(1000)[:, None]
    busy = ((starts <= ticks) & (ticks < ends)).any(axis=1)
    found = occupancy(Intervals(starts * 1.0, ends * 1.0), np.linspace(0, 1000, 21))
    assert found == pytest.approx(busy.reshape(20, 50).mean(axis=1))
