"""Running totals over time, built from counters or from power, with their gaps marked."""

from dataclasses import dataclass

import numpy as np

from wattlab.timeline.series import Bools, Floats, Series, Window
from wattlab.timeline.ticks import find_updates

# Power readings further apart than this say too little about the time between them.
MAX_POWER_GAP_S = 5.0
# A fall in a counter is a reset (a suspend, say), not a rollover, if a rollover would mean both
# this much energy and this much power.
IMPOSSIBLE_STEP_J = 5_000.0
IMPOSSIBLE_POWER_W = 20_000.0


@dataclass(frozen=True)
class Curve:
    """A running total at increasing times, taken as straight in between."""

    t_s: Floats
    total: Floats
    known: Bools
    """For each interval. One that is not known adds nothing, and lowers the coverage."""
    slack_s: Floats
    """How far each time may be off, either way."""
    tick_s: float | None = None

    def at(self, t_s: Floats) -> Floats:
        return np.interp(t_s, self.t_s, self.total)

    def known_s_at(self, t_s: Floats) -> Floats:
        """The running total of time that the curve accounts for."""
        return np.interp(t_s, self.t_s, _accumulate(np.diff(self.t_s), self.known))

    def over(self, window: Window) -> tuple[float, float]:
        """The amount in `window`, and the fraction of `window` that this covers."""
        edges = np.array([window.start_s, window.end_s])
        covered_s = np.diff(self.known_s_at(edges))[0]
        coverage = covered_s / window.duration_s if window.duration_s > 0 else 0.0
        return float(np.diff(self.at(edges))[0]), round(float(coverage), 6)

    def scaled(self, factor: float) -> "Curve":
        return Curve(self.t_s, self.total * factor, self.known, self.slack_s, self.tick_s)


def from_counter(series: Series, range_j: float | None) -> Curve | None:
    """A counter that is up to date whenever it is read, and starts again after `range_j`."""
    series = series.valid()
    if len(series.t_s) < 2:
        return None
    steps, gaps_s = np.diff(series.values), np.diff(series.t_s)
    known = steps >= 0
    if range_j:
        steps = np.where(known, steps, steps + range_j)
        reset = ~known & (steps > IMPOSSIBLE_STEP_J) & (steps > IMPOSSIBLE_POWER_W * gaps_s)
        # Over a gap in which the counter could have gone right round, the step proves nothing.
        lapped = gaps_s * np.median(steps / gaps_s) >= range_j
        known = (steps >= 0) & ~reset & ~lapped
    return Curve(series.t_s, _accumulate(steps, known), known, np.zeros(len(series.t_s)))


def from_ticking_counter(series: Series) -> Curve | None:
    """A counter that advances in steps. Each value is placed at the time it appeared."""
    updates = find_updates(series)
    if updates is None:
        return None
    steps = np.diff(updates.values)
    known = steps >= 0  # a fall means that the driver was reloaded
    return Curve(updates.t_s, _accumulate(steps, known), known, updates.slack_s, updates.tick_s)


def from_power(series: Series) -> Curve | None:
    """Power integrated over its real timestamps, by the trapezoid rule."""
    series = series.valid()
    if len(series.t_s) < 2:
        return None
    gaps_s = np.diff(series.t_s)
    known = gaps_s <= MAX_POWER_GAP_S
    steps = gaps_s * (series.values[1:] + series.values[:-1]) / 2
    return Curve(series.t_s, _accumulate(steps, known), known, np.zeros(len(series.t_s)))


def from_totals(t_s: Floats, total: Floats) -> Curve:
    """A running total that is known throughout, such as CPU time."""
    rising = np.maximum.accumulate(total)
    return Curve(t_s, rising, np.ones(len(t_s) - 1, dtype=bool), np.zeros(len(t_s)))


def _accumulate(steps: Floats, known: Bools) -> Floats:
    return np.concatenate(([0.0], np.cumsum(np.where(known, steps, 0.0))))
