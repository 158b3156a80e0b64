"""Dividing a counter's energy among spans, so that the parts add up to the whole."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from wattlab.timeline.curve import Curve
from wattlab.timeline.power_fit import Occupancy, PowerFit, fit_power, time_shares
from wattlab.timeline.segments import Segments, Stretches
from wattlab.timeline.series import Floats

# Spans that last this many of the counter's steps are, but for their edges, its difference.
LONG_STEPS = 8
# Of a name's time, at most this may be in states that were not told apart.
MAX_UNRESOLVED = 0.1
# Updates that cannot be placed against the spans are passed over, but never this many in a row.
MAX_MERGED_STEPS = 16
COVERAGE_FACTOR = 2.1  # 95%, at the 19 degrees of freedom of the blocks

Basis = Literal["difference", "fit", "time"]


@dataclass(frozen=True)
class Share:
    amount: float
    coverage: float
    basis: Basis
    margin: float | None = None
    """Half the width of a 95% interval, for a fit."""


@dataclass(frozen=True)
class Division:
    whole: dict[str, Share]
    """All that was drawn while the name was open."""
    own: dict[str, Share]
    """Without its children, and split evenly with concurrent names."""
    outside: Share


@dataclass(frozen=True)
class _Shape:
    """What a set of stretches looks like, whichever device is being divided."""

    stretches: Stretches
    state_s: Floats
    """Its time in each state."""
    typical_s: float
    """The length of the stretch in which an instant of it typically lies."""


class Divider:
    """Made once for a run's spans, and used for each device."""

    def __init__(self, segments: Segments) -> None:
        self._segments = segments
        self._occupancy = Occupancy(segments)
        self._lengths_s = np.diff(segments.edges_s)
        self._portion = 1 / np.maximum(segments.sharers, 1)
        self._concurrent_s = _running(self._lengths_s * (segments.sharers > 1))
        change = np.diff((segments.sharers == 0).astype(np.int8), prepend=0, append=0)
        self._outside = self._shape(
            Stretches(np.flatnonzero(change > 0), np.flatnonzero(change < 0))
        )
        self._whole = {name: self._shape(where) for name, where in segments.open.items()}
        self._own = {name: self._shape(where) for name, where in segments.innermost.items()}

    @property
    def outside_s(self) -> float:
        return float(self._outside.state_s.sum())

    def divide(self, curve: Curve, *, may_fit: bool, step_s: float | None = None) -> Division:
        """`step_s` is the time that the sensor resolves, where that is longer than its steps."""
        segments = self._segments
        fit = time_shares(segments.states)
        if may_fit:
            fit = fit_power(curve, segments, self._occupancy)
        total = self._total_at_edges(curve, fit)
        own_total = _running(np.diff(total) * self._portion)
        known_s = curve.known_s_at(segments.edges_s)
        long_s = LONG_STEPS * (step_s or float(np.median(np.diff(curve.t_s))))

        def share(shape: _Shape, running: Floats, *, split: bool = False) -> Share:
            amount, duration_s = shape.stretches.sum(running), shape.state_s.sum()
            if duration_s == 0:
                return Share(0.0, 1.0, "time")
            coverage = round(float(shape.stretches.sum(known_s) / duration_s), 6)
            if split and shape.stretches.sum(self._concurrent_s) > 0.01 * duration_s:
                return Share(amount, coverage, "time")
            if shape.typical_s >= long_s:
                return Share(amount, coverage, "difference")
            if shape.state_s[~fit.resolved].sum() > MAX_UNRESOLVED * duration_s:
                return Share(amount, coverage, "time")
            error = max(float(shape.state_s @ fit.covariance @ shape.state_s), 0.0) ** 0.5
            return Share(amount, coverage, "fit", float(COVERAGE_FACTOR * error * coverage))

        return Division(
            whole={name: share(shape, total) for name, shape in self._whole.items()},
            own={name: share(shape, own_total, split=True) for name, shape in self._own.items()},
            outside=share(self._outside, total),
        )

    def _total_at_edges(self, curve: Curve, fit: PowerFit) -> Floats:
        """Each measured step goes to the segments in it, in proportion to fitted power × time."""
        edges_s = self._segments.edges_s
        weights = np.maximum(fit.power_w, 1e-4 * fit.power_w.max())
        modelled = _running(weights[self._segments.state] * self._lengths_s)
        first, last = curve.t_s.searchsorted([edges_s[0], edges_s[-1]])
        t_s, slack_s = curve.t_s[first:last], curve.slack_s[first:last]
        # An update whose bracket holds a span's edge would move energy across that edge.
        kept = edges_s.searchsorted(t_s - slack_s) == edges_s.searchsorted(t_s + slack_s)
        kept[::MAX_MERGED_STEPS] = True
        kept |= np.diff(np.r_[False, curve.known, False])[first:last]  # the ends of a gap
        t_s = np.r_[edges_s[0], t_s[kept], edges_s[-1]]
        return np.interp(modelled, np.interp(t_s, edges_s, modelled), curve.at(t_s))

    def _shape(self, stretches: Stretches) -> _Shape:
        segments = self._segments
        sizes = stretches.last - stretches.first
        inside = np.repeat(stretches.first - (np.cumsum(sizes) - sizes), sizes) + np.arange(
            sizes.sum()
        )
        state_s = np.bincount(segments.state[inside], self._lengths_s[inside], segments.states)
        lengths_s = segments.edges_s[stretches.last] - segments.edges_s[stretches.first]
        typical_s = lengths_s @ lengths_s / lengths_s.sum() if len(lengths_s) else 0.0
        return _Shape(stretches, state_s.astype(np.float64), float(typical_s))


def _running(amounts: Floats) -> Floats:
    return np.concatenate(([0.0], np.cumsum(amounts)))
