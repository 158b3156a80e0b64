"""The mean power of each state, from a counter that is slower than the states alternate.

Each step of the counter is the sum of every state's power × the time that it took in that step.
Steps hold the states in differing proportions, so non-negative least squares can separate them.
"""

from dataclasses import dataclass

import numpy as np

from wattlab.timeline.curve import Curve
from wattlab.timeline.segments import Segments
from wattlab.timeline.series import Bools, Floats, Ints

MIN_STEPS = 8
"""A state that appears in fewer of the counter's steps has too few repeats."""
MAX_RELATIVE_ERROR = 0.25
"""A state whose standard error is above this share of the mean power is not told apart."""
TIMING_FLOOR_S = 0.002
"""No update or edge is taken to be located better than this, and no briefer state is fitted."""
NEAR_STEPS = 4
STEPS_PER_STATE = 1_000
STEPS_OVERALL = 20_000
BLOCKS = 20


@dataclass(frozen=True)
class PowerFit:
    power_w: Floats
    resolved: Bools
    """The states that are not resolved share one power, which amounts to sharing by time."""
    covariance: Floats


class Occupancy:
    """How long each state has lasted by any given time."""

    def __init__(self, segments: Segments) -> None:
        self.starts_s: list[Floats] = []
        self._running: list[tuple[Floats, Floats]] = []
        lasted_s = np.bincount(segments.state, np.diff(segments.edges_s))
        self.mean_length_s = lasted_s / np.bincount(segments.state)
        for state in range(segments.states):
            own = np.flatnonzero(segments.state == state)
            starts_s, ends_s = segments.edges_s[own], segments.edges_s[own + 1]
            after_s = np.cumsum(ends_s - starts_s)
            self.starts_s.append(starts_s)
            self._running.append(
                (np.c_[starts_s, ends_s].ravel(), np.c_[np.r_[0, after_s[:-1]], after_s].ravel())
            )

    def at(self, t_s: Floats) -> Floats:
        """A row for each time, and a column for each state."""
        return np.stack([np.interp(t_s, *running) for running in self._running], axis=1)


def time_shares(states: int) -> PowerFit:
    return PowerFit(np.ones(states), np.zeros(states, dtype=bool), np.zeros((states, states)))


def fit_power(curve: Curve, segments: Segments, occupancy: Occupancy) -> PowerFit:
    steps = _choose_steps(curve, segments, occupancy)
    energy_j = curve.total[steps + 1] - curve.total[steps]
    if len(steps) < MIN_STEPS or not energy_j.any():
        return time_shares(segments.states)

    def times(shift_s: Floats) -> Floats:
        t_s = curve.t_s + shift_s
        return occupancy.at(t_s[steps + 1]) - occupancy.at(t_s[steps])

    # An update lies anywhere in its bracket. Averaging over the bracket keeps the fit unbiased,
    # where taking its middle would pull all the powers together.
    times_s = np.mean([times(curve.slack_s * part) for part in (-0.75, -0.25, 0.25, 0.75)], axis=0)
    doubt_s = np.maximum(curve.slack_s, TIMING_FLOOR_S)
    noise_s = times(doubt_s * np.random.default_rng(0).uniform(-1, 1, len(doubt_s))) - times_s

    resolved = (times_s > 0).sum(axis=0) >= MIN_STEPS
    resolved &= occupancy.mean_length_s >= TIMING_FLOOR_S
    resolved[-1] &= not segments.pooled
    while (vague := resolved & _is_vague(times_s, noise_s, energy_j, resolved)).any():
        resolved &= ~vague
    if not resolved.any():
        return time_shares(segments.states)

    pooling = _pooling(resolved)
    design_s = times_s @ pooling
    power_w = _solve(design_s, energy_j)
    covariance = _covariance(design_s, energy_j - design_s @ power_w)
    # Updates that were placed on a grid are all early or all late together.
    for sign in (-1, 1):
        moved_w = _solve(times(sign * np.minimum(doubt_s, TIMING_FLOOR_S)) @ pooling, energy_j)
        covariance += np.outer(moved_w - power_w, moved_w - power_w) / 2
    return PowerFit(pooling @ power_w, resolved, pooling @ covariance @ pooling.T)


def _choose_steps(curve: Curve, segments: Segments, occupancy: Occupancy) -> Ints:
    """The steps near a change of state; of a long run, a sample that has every state.

    The middle of a long stretch, such as the job's start-up, says little about the power of the
    same state's brief returns, and needs no dividing itself.
    """
    t_s = curve.t_s
    usable = curve.known & (t_s[:-1] >= segments.edges_s[0]) & (t_s[1:] <= segments.edges_s[-1])
    mixed = np.diff(segments.edges_s[1:-1].searchsorted(t_s)) > 0
    usable &= np.convolve(mixed, np.ones(2 * NEAR_STEPS + 1))[NEAR_STEPS:-NEAR_STEPS] > 0
    steps = np.flatnonzero(usable)
    if len(steps) <= STEPS_OVERALL:
        return steps
    chosen = [steps[_spread(len(steps), STEPS_OVERALL)]]
    for starts_s in occupancy.starts_s:
        chosen.append(t_s.searchsorted(starts_s[_spread(len(starts_s), STEPS_PER_STATE)]) - 1)
    return steps[np.isin(steps, np.concatenate(chosen), kind="table")]


def _spread(count: int, most: int) -> Ints:
    """At random, since a fixed stride could lock to the job's rhythm."""
    return np.random.default_rng(0).choice(count, min(count, most), replace=False)


def _pooling(resolved: Bools) -> Floats:
    """Maps the powers to be fitted, one for each resolved state and one for the rest, to states."""
    own = np.eye(len(resolved))[:, resolved]
    return own if resolved.all() else np.c_[own, ~resolved]


def _is_vague(times_s: Floats, noise_s: Floats, energy_j: Floats, resolved: Bools) -> Bools:
    pooling = _pooling(resolved)
    design_s, noise_s = times_s @ pooling, noise_s @ pooling
    spare = len(energy_j) - design_s.shape[1]
    if spare < MIN_STEPS / 2:
        return resolved
    mean_w = energy_j.sum() / design_s.sum()
    power_w = _solve(design_s, energy_j)
    variance_j2 = np.sum((energy_j - design_s @ power_w) ** 2) / spare
    variance_j2 += np.mean(np.sum(noise_s**2, axis=1)) * mean_w**2 / 4 + 1e-12
    # Only variation beyond what mistimed updates would fake is information. When the job's
    # rhythm locks to the tick there is no other, however well the fit seems to go.
    values, vectors = np.linalg.eigh(design_s.T @ design_s - 2 * noise_s.T @ noise_s)
    precision = np.maximum(values, 0) / variance_j2 + 1 / (10 * mean_w) ** 2
    error_w = np.sqrt(vectors**2 @ (1 / precision))
    vague: Bools = pooling @ error_w > MAX_RELATIVE_ERROR * np.maximum(pooling @ power_w, mean_w)
    return vague


def _solve(design_s: Floats, energy_j: Floats) -> Floats:
    power_w = np.asarray(np.linalg.lstsq(design_s, energy_j, rcond=None)[0], dtype=np.float64)
    if (power_w < 0).any():
        from scipy.optimize import nnls  # slow to import, and otherwise gives the same answer

        orthogonal, triangle = np.linalg.qr(design_s)
        power_w[:] = nnls(triangle, orthogonal.T @ energy_j, maxiter=100 * len(power_w))[0]
    return power_w


def _covariance(design_s: Floats, residual_j: Floats) -> Floats:
    """The usual covariance, widened wherever blocks of neighbouring steps disagree by more."""
    count, terms = design_s.shape
    inverse = np.linalg.pinv(design_s.T @ design_s)
    usual = inverse * (residual_j @ residual_j) / max(count - terms, 1)
    blocks = np.array_split(design_s * residual_j[:, None], min(BLOCKS, count))
    pulls = np.array([block.sum(axis=0) for block in blocks]) @ inverse
    ratio = np.sum(pulls**2, axis=0) * count / max(count - terms, 1) / (np.diag(usual) + 1e-300)
    widening = np.sqrt(np.maximum(ratio, 1.0))
    return np.asarray(usual * np.outer(widening, widening), dtype=np.float64)
