"""The stretches in which a board had no work at all, as opposed to waits between steps."""

import numpy as np

from wattlab.efficiency.boards import NO_POINTS, Points

IDLE_PERCENT = 5.0
LEAST_READINGS = 5
LONG_S = 300.0


def while_working(points: dict[str, Points]) -> dict[str, Points] | None:
    """Without the idle start, the idle end and long idle stretches; `None` if there are none.

    A starved GPU also reads 0 now and then, so short stretches stay. Where hardly any work would
    be left, the board as a whole was idle, and that too gives `None`.
    """
    t_s, percents = points.get("util_percent") or points.get("sm_active_percent", NO_POINTS)
    idle = percents < IDLE_PERCENT
    firsts, ends = np.flatnonzero(np.diff(np.r_[False, idle, False])).reshape(-1, 2).T
    apart = (firsts == 0) | (ends == len(t_s)) | (t_s[ends - 1] - t_s[firsts] >= LONG_S)
    apart &= ends - firsts >= LEAST_READINGS
    if not apart.any() or np.count_nonzero(~idle) < LEAST_READINGS:
        return None
    edges_s = np.r_[-np.inf, t_s[1:], np.inf][np.c_[firsts, ends][apart].ravel()]
    kept = {name: np.searchsorted(edges_s, t, "right") % 2 == 0 for name, (t, _) in points.items()}
    return {name: (t[kept[name]], values[kept[name]]) for name, (t, values) in points.items()}
