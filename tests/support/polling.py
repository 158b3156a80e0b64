"""Readings as the sampler would take them, without the wait."""

import numpy as np

from wattlab.recording.poller import HEARTBEAT_S, SPREAD
from wattlab.timeline.series import Series


def series(t_s, values):
    t_s = np.array(t_s, dtype=float)
    return Series(t_s, np.array(values, dtype=float), np.r_[t_s[:1], t_s[:-1]])


def update_times(rng, start_s, end_s, tick_s, jitter_s=0.0, drifting=False):
    """Ticks that are each late by up to `jitter_s`; when `drifting`, the delays add up."""
    grid_s = np.arange(start_s - 3 * tick_s, end_s + 3 * tick_s, tick_s) - rng.uniform(0, tick_s)
    late_s = rng.uniform(0, jitter_s, len(grid_s))
    return grid_s + (np.cumsum(late_s) if drifting else late_s)


def polled(rng, updates_s, total_j, start_s, end_s, poll_s=0.045, read_s=2e-5):
    """A counter that takes the value `total_j(t)` at each update, keeping only its changes."""
    phases = rng.random(int((end_s - start_s) / poll_s * 1.1) + 20)
    waits_s = poll_s * (1 + SPREAD * (2 * phases - 1)) + rng.exponential(2e-4, len(phases))
    began_s = start_s + np.r_[0, np.cumsum(np.maximum(waits_s, read_s + 0.001))]
    began_s = began_s[: began_s.searchsorted(end_s) + 1]
    t_s = began_s + read_s
    values = total_j(updates_s[np.searchsorted(updates_s, t_s) - 1]).round(3)
    kept = np.r_[True, (np.diff(values) != 0) | (np.diff(t_s // HEARTBEAT_S) > 0)]
    return Series(t_s[kept], values[kept], np.r_[began_s[0], began_s[:-1]][kept])
