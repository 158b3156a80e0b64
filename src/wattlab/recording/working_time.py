"""Which cards worked, and when: a run without its start-up and its winding down."""

from collections.abc import Sequence

import numpy as np

from wattlab.schema.throughput import WORK_COUNTS
from wattlab.store.marks import Marks
from wattlab.store.readings import Readings
from wattlab.timeline.series import Series, Window

# This share of the GPU's busy time is left off each end, so that loading the weights, long before
# the first step, does not count as the start of the work.
EDGE_SHARE = 0.05
# A card with less than this share of the busiest card's use was visible to the job, but not used.
UNUSED_SHARE = 0.05


def declared_work(marks: Marks, window: Window) -> Window:
    """From the first span that counts work to the last, with the waits between them."""
    counted = [
        group.times.clipped(window)
        for group in marks.spans
        if len(group.times.start_s) and WORK_COUNTS.keys() & marks.counts.get(group.name, {})
    ]
    if not counted:
        return window
    return Window(
        min(float(times.start_s.min()) for times in counted),
        max(float(times.end_s.max()) for times in counted),
    )


def working_time(
    uuids: Sequence[str], readings: Readings, window: Window
) -> tuple[list[str], Window]:
    """The cards that were used, and the time that holds the middle of their work.

    No cards are returned where none was ever busy, or none says whether it was.
    """
    use = {uuid: readings.series(uuid, "util_percent").within(window) for uuid in uuids}
    means = {uuid: series.mean() or 0.0 for uuid, series in use.items()}
    used = [uuid for uuid, mean in means.items() if mean > UNUSED_SHARE * max(means.values())]
    if not used:
        return [], window
    edges_s = np.array([_middle_of_the_work(use[uuid], window) for uuid in used])
    return used, Window(float(edges_s[:, 0].min()), float(edges_s[:, 1].max()))


def _middle_of_the_work(use: Series, window: Window) -> tuple[float, float]:
    between_s = (use.t_s[1:] + use.t_s[:-1]) / 2
    edges_s = np.clip(np.r_[window.start_s, between_s, window.end_s], window.start_s, window.end_s)
    busy = np.r_[0.0, np.cumsum(use.values * np.diff(edges_s))]
    start_s, end_s = np.interp(busy[-1] * np.array([EDGE_SHARE, 1 - EDGE_SHARE]), busy, edges_s)
    return float(start_s), float(end_s)
