"""The GPUs' readings brought to one row a second, for all cards together."""

import numpy as np

from wattlab.formats.energy_folder import GpuSeconds
from wattlab.store.readings import Readings
from wattlab.timeline.curve import Curve
from wattlab.timeline.series import Floats, Window


def gpu_seconds(
    curves: dict[str, Curve | None], readings: Readings, window: Window, utc_offset_s: float
) -> GpuSeconds | None:
    """A row's power is the mean over its second, so adding up the rows gives the energy."""
    if not curves:
        return None
    count = max(round(window.duration_s), 1)
    edges_s = np.linspace(window.start_s, window.end_s, count + 1)
    middles_s = (edges_s[1:] + edges_s[:-1]) / 2

    def cards(quantity: str) -> Floats:
        return np.array([readings.series(uuid, quantity).at(middles_s) for uuid in curves])

    return GpuSeconds(
        unix_s=int(window.start_s + utc_offset_s) + np.arange(count),
        # One card's gap leaves the row missing: the rest would pass for the whole.
        power_w=np.sum([_mean_power(curve, edges_s) for curve in curves.values()], axis=0),
        temp_celsius=np.fmax.reduce(cards("temp_celsius")),
        memory_temp_celsius=np.fmax.reduce(cards("memory_temp_celsius")),
        util_percent=_mean_of_known(cards("util_percent")),
        memory_util_percent=_mean_of_known(cards("memory_util_percent")),
    )


def _mean_power(curve: Curve | None, edges_s: Floats) -> Floats:
    if curve is None:
        return np.full(len(edges_s) - 1, np.nan)
    known_s = np.diff(curve.known_s_at(edges_s))
    return np.diff(curve.at(edges_s)) / np.where(known_s > np.diff(edges_s) / 2, known_s, np.nan)


def _mean_of_known(rows: Floats) -> Floats:
    known = np.isfinite(rows).sum(axis=0)
    means: Floats = np.nansum(rows, axis=0) / np.where(known, known, np.nan)
    return means
