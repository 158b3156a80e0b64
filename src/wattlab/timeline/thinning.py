"""Long series and many spans, reduced to what a chart can show."""

import numpy as np

from wattlab.timeline.curve import MAX_POWER_GAP_S, Curve
from wattlab.timeline.intervals import Intervals, cover
from wattlab.timeline.series import Floats


def thin(
    t_s: Floats, values: Floats, bins: int, longest_gap_s: float = MAX_POWER_GAP_S
) -> tuple[Floats, Floats]:
    """The lowest and highest reading in each of `bins` equal stretches of time.

    Up to `2 * bins` readings are all kept. A NaN marks each gap that is wide enough to be seen.
    """
    good = np.flatnonzero(np.isfinite(values))
    t_s, values = t_s[good], values[good]
    if len(t_s) < 2:
        return t_s, values
    keep, width_s = np.ones(len(t_s), dtype=bool), 0.0
    if len(t_s) > 2 * bins:
        width_s = (t_s[-1] - t_s[0]) / bins
        starts = np.unique(np.searchsorted(t_s, t_s[0] + width_s * np.arange(bins)))
        keep[1:-1] = False
        for start, part in zip(starts, np.split(values, starts[1:]), strict=True):
            keep[start + part.argmin()] = keep[start + part.argmax()] = True
    apart_s = np.diff(t_s)
    gaps = np.flatnonzero((apart_s > width_s) & ((np.diff(good) > 1) | (apart_s > longest_gap_s)))
    keep[gaps] = keep[gaps + 1] = True
    places = np.searchsorted(t_s[keep], t_s[gaps + 1])
    middles_s = t_s[gaps] + apart_s[gaps] / 2
    return np.insert(t_s[keep], places, middles_s), np.insert(values[keep], places, np.nan)


def rates(curves: list[Curve]) -> tuple[Floats, Floats]:
    """How fast the curves' sum rises between the first one's readings; NaN where any is unknown."""
    t_s = curves[0].t_s
    apart_s = np.diff(t_s)
    # Over a sliver of time, the counter's own steps would show as a spike.
    t_s = t_s[np.r_[True, apart_s >= np.median(apart_s) / 2]]
    apart_s = np.diff(t_s)
    known = np.all([np.diff(c.known_s_at(t_s)) > 0.99 * apart_s for c in curves], axis=0)
    rises = np.sum([np.diff(curve.at(t_s)) for curve in curves], axis=0)
    values = np.where(known, rises / apart_s, np.nan)
    return np.r_[t_s[0], t_s[:-1] + apart_s / 2, t_s[-1]], np.r_[values[0], values, values[-1]]


def occupancy(times: Intervals, edges_s: Floats) -> Floats:
    """The share of each stretch between `edges_s` in which at least one interval is open."""
    merged = cover(times)
    if not len(merged.start_s):
        return np.zeros(len(edges_s) - 1)
    open_s = np.cumsum(merged.lengths_s)
    knots_s = np.column_stack([merged.start_s, merged.end_s]).ravel()
    totals_s = np.column_stack([open_s - merged.lengths_s, open_s]).ravel()
    return np.diff(np.interp(edges_s, knots_s, totals_s)) / np.diff(edges_s)
