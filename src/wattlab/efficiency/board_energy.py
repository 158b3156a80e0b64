"""A board's energy between sparse readings: from its counter where that holds, else from power."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wattlab.efficiency.boards import NO_POINTS, Board, Points
from wattlab.timeline.energy import Energy, unavailable
from wattlab.timeline.series import Floats
from wattlab.timeline.telemetry import MAX_BOARD_W

GAP_STEPS = 3.5
_REFRESH_S = 30  # dcgm-exporter's default; a faster scrape repeats its values
_ENOUGH_REFRESHES = 20

_NO_TIME = "the readings have no timestamps; give --step with the time between them"
_ONE_READING = "one reading gives power but no energy; give several, or --watch"


@dataclass(frozen=True)
class Intervals:
    """One entry for each interval between a board's readings."""

    seconds: Floats
    joules: Floats
    """NaN where nothing is known."""
    counted: NDArray[np.bool_]
    resets: int
    timed: bool
    lacking: str

    def energy(self, window_s: float, shares: Floats | None = None) -> Energy:
        known = ~np.isnan(self.joules)
        if shares is not None:
            known &= shares > 0
        if not known.any():
            return unavailable(self.lacking)
        parts = self.joules[known] * (1 if shares is None else shares[known])
        coverage = min(1.0, float(self.seconds[known].sum()) / window_s) if self.timed else None
        joules = float(parts.sum())
        if shares is not None and (shares[known] < 1).any():
            why = "a board's energy is split by MIG slices, and equally among jobs that share it"
            return Energy(joules, "apportioned", "job", coverage, why)
        if self.counted[known].all():
            return Energy(joules, "counter", "device", coverage)
        reason = "power stands in where a counter was reset" if self.resets else None
        return Energy(joules, "integrated", "device", coverage, reason)


def gap_s(t_s: Floats) -> float:
    """Readings further apart than this have a gap between them."""
    if len(t_s) < 2:
        return np.inf
    steps_s = np.diff(t_s)
    middle = (len(steps_s) - 1) // 2
    return GAP_STEPS * float(np.partition(steps_s, middle)[middle])


def intervals(board: Board, timed: bool) -> Intervals:
    t_s, seconds = board.t_s, np.diff(board.t_s)
    power = board.points.get("power_w", NO_POINTS)
    counter = board.points.get("energy_j", NO_POINTS)
    integrated = np.full(len(seconds), np.nan)
    if timed and len(power[0]) > 1:
        watts = np.interp(t_s, *power)
        bridged = np.where(np.diff(power[0]) <= gap_s(power[0]), 1.0, np.nan)
        integrated = (watts[1:] + watts[:-1]) / 2 * seconds * _spread(power[0], bridged, t_s)
    counted, resets = _counted(counter, t_s, timed, have_power=not np.isnan(integrated).all())
    if (
        timed
        and t_s[-1] - t_s[0] < _REFRESH_S
        and 0 < 2 * np.nansum(integrated) < np.nansum(counted)
    ):
        counted = np.full(len(seconds), np.nan)  # one refresh, holding the energy of a longer time

    lacking = "there are no readings of power or energy"
    if max(len(power[0]), len(counter[0])) == 1 or (timed and len(power[0]) > 1):
        lacking = _ONE_READING
    elif resets:
        lacking = "the energy counter falls: it was reset, or the scrapes are out of order"
    elif len(power[0]) > 1:
        lacking = _NO_TIME
    elif len(counter[0]):
        lacking = "the energy counter stands still"
    known = ~np.isnan(counted)
    return Intervals(seconds, np.where(known, counted, integrated), known, resets, timed, lacking)


def _counted(counter: Points, t_s: Floats, timed: bool, have_power: bool) -> tuple[Floats, int]:
    nothing = np.full(len(t_s) - 1, np.nan)
    at_s, joules = counter
    steps_j = np.diff(joules)
    changes, resets = np.count_nonzero(steps_j), int((steps_j < 0).sum())
    if not changes or (resets and not timed):
        return nothing, resets
    if have_power and changes < min(len(steps_j), _ENOUGH_REFRESHES):
        return nothing, resets  # read faster than it is refreshed, so both ends are far off
    kept = np.r_[True, steps_j != 0]
    at_s, joules = at_s[kept], joules[kept]
    steps_j, steps_s = np.diff(joules), np.diff(at_s)
    sound = steps_j > 0
    if timed:
        sound &= steps_j <= MAX_BOARD_W * np.maximum(steps_s, 1.0)
    watts = _spread(at_s, np.where(sound, steps_j / steps_s, np.nan), t_s)
    return watts * np.diff(t_s), resets


def _spread(edges_s: Floats, values: Floats, t_s: Floats) -> Floats:
    """For each interval of `t_s`, the value of the interval of `edges_s` in which it lies."""
    if len(edges_s) == len(t_s):
        return values
    padded: Floats = np.r_[np.nan, values, np.nan]
    return padded[np.searchsorted(edges_s, t_s[:-1], side="right")]
