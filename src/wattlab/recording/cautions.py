"""Warnings about figures that should not be taken at face value."""

from collections.abc import Iterator

import numpy as np

from wattlab.schema.summary import DeviceSummary
from wattlab.timeline.series import Series, Window

COUNTER_GAP = 0.10
MIN_POWER_READINGS = 5
# Under this, time is missing only because the record stops between two of the sensor's updates.
UNCOVERED_S = 0.5


def device_warnings(device: DeviceSummary, power: Series, window: Window) -> Iterator[str]:
    name = device.name if device.name == device.id else f"{device.name} ({device.id})"
    energy = device.energy
    if device.shared:
        yield f"{name} is split by MIG; its energy is the whole card's, other instances included."
    if not device.counted:
        return
    if energy.joules is None:
        yield f"{name} has no energy figure: {energy.reason}."
        return
    coverage = energy.coverage or 0.0
    if coverage < 0.9 or (1 - coverage) * window.duration_s > UNCOVERED_S:
        yield f"{name} was read for only {coverage:.1%} of the run; the rest is left out."
    check = device.integrated
    if energy.method == "counter" and check and check.joules and check.coverage:
        counter_w = energy.joules / (coverage * window.duration_s)
        integrated_w = check.joules / (check.coverage * window.duration_s)
        if _disagree(counter_w, integrated_w, power.values):
            yield (
                f"{name}: the energy counter ({energy.joules:.4g} J) and integrated power "
                f"({check.joules:.4g} J) disagree. The counter is used."
            )


def _disagree(counter_w: float, integrated_w: float, samples_w: np.ndarray) -> bool:
    """By more than sampling a changing load a few times could explain."""
    if len(samples_w) < MIN_POWER_READINGS:
        return False
    chance_w = 3 * samples_w.std() / np.sqrt(len(samples_w))
    return bool(abs(counter_w - integrated_w) > COUNTER_GAP * counter_w + chance_w)
