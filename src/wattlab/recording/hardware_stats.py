"""Means of the GPUs' activity and traffic, with the reason for each one that is missing."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from wattlab.schema.hardware import ACTIVITY, LINK, NVLINK, PCIE, Hardware
from wattlab.store.readings import Readings
from wattlab.timeline.series import Series, Window

MEANS = (*ACTIVITY, *PCIE, *NVLINK)
FIGURES = (*MEANS, LINK, "pcie_percent")

NO_GPM = "it needs NVML's GPM, which this card or driver does not offer (Hopper and newer do)"
NO_NVLINK = "the card has no NVLink, or does not report its traffic"
NO_READINGS = "the card gave no reading of it in this time"


def card_hardware(uuid: str, readings: Readings, window: Window) -> Hardware:
    has_gpm = bool(len(readings.series(uuid, ACTIVITY[0]).t_s))
    values = {name: _mean_since_last(readings.series(uuid, name), window) for name in MEANS}
    # The link slows down when the card is idle, so the traffic passed at its highest speed.
    link = values[LINK] = readings.series(uuid, LINK).valid().highest()
    traffic = [rate for name in PCIE if (rate := values[name]) is not None]
    values["pcie_percent"] = 100 * max(traffic) / link if traffic and link else None
    was_read = any(value is not None for name, value in values.items() if name in MEANS)
    reasons = dict.fromkeys(FIGURES, NO_READINGS)
    if len(readings.series(uuid, LINK).t_s) and not has_gpm:
        reasons |= dict.fromkeys(ACTIVITY, NO_GPM)
    if was_read:
        reasons |= dict.fromkeys(NVLINK, NO_NVLINK)
    missing = {name: reasons[name] for name in FIGURES if values[name] is None}
    return Hardware("gpm" if has_gpm else "nvml", **values, missing=missing)


def combined_hardware(cards: Sequence[Hardware]) -> Hardware | None:
    """A mean over only some of the cards would pass for the job's, so it is left out."""
    if not cards:
        return None
    missing = {name: reason for card in cards for name, reason in card.missing.items()}
    means = {
        name: fmean(getattr(card, name) for card in cards)
        for name in FIGURES
        if name not in missing
    }
    sources = {card.source for card in cards}
    return Hardware(sources.pop() if len(sources) == 1 else "mixed", **means, missing=missing)


def _mean_since_last(series: Series, window: Window) -> float | None:
    """Each reading stands for the time since the one before it.

    Those that reach outside the window count by their overlap, and only where the others cover
    too little of it: they also hold work that is not the window's.
    """
    start_s = np.r_[series.since_s[:1], series.t_s[:-1]]
    overlap_s = np.minimum(series.t_s, window.end_s) - np.maximum(start_s, window.start_s)
    usable = np.isfinite(series.values) & (overlap_s > 0)
    inside = usable & (start_s >= window.start_s) & (series.t_s <= window.end_s)
    if overlap_s[inside].sum() >= window.duration_s / 2 > 0:
        usable = inside
    if not usable.any():
        return None
    return float(np.average(series.values[usable], weights=overlap_s[usable]))
