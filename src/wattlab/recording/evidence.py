"""The figures that a diagnosis rests on, from readings."""

from collections.abc import Sequence
from dataclasses import fields, replace
from statistics import fmean

import numpy as np

from wattlab.recording.gpu_stats import POWER_CAP_BIT, THROTTLE_BITS
from wattlab.recording.hardware_stats import card_hardware
from wattlab.schema.diagnosis import Evidence
from wattlab.schema.record import Device
from wattlab.store.readings import Readings
from wattlab.timeline.channel import JOB
from wattlab.timeline.series import Series, Window


def card_evidence(card: Device, readings: Readings, work: Window) -> Evidence:
    def read(quantity: str) -> Series:
        return readings.series(card.id, quantity).within(work)

    def percent(part: float | None, whole: float | None) -> float | None:
        return 100 * part / whole if part is not None and whole else None

    reasons = read("clock_reasons")

    def time_with(bits: int) -> float | None:
        is_set = reasons.values.astype(np.int64) & bits
        return replace(reasons, values=np.where(is_set, 100.0, 0.0)).mean()

    found = card_hardware(card.id, readings, work)
    return Evidence(
        util_percent=read("util_percent").mean(),
        sm_active_percent=found.sm_active_percent,
        tensor_active_percent=found.tensor_active_percent,
        pipe_active_percent=_highest(
            found.fp16_active_percent,
            found.fp32_active_percent,
            found.fp64_active_percent,
            found.integer_active_percent,
        ),
        memory_bandwidth_percent=found.memory_bandwidth_percent,
        memory_util_percent=read("memory_util_percent").mean(),
        memory_used_percent=percent(read("memory_used_bytes").highest(), card.memory_bytes),
        pcie_percent=found.pcie_percent,
        nvlink_bytes_per_s=_highest(found.nvlink_tx_bytes_per_s, found.nvlink_rx_bytes_per_s),
        throttled_percent=time_with(sum(THROTTLE_BITS) & ~POWER_CAP_BIT),
        power_capped_percent=time_with(POWER_CAP_BIT),
        clock_percent=percent(read("sm_clock_mhz").mean(), card.max_sm_clock_mhz),
    )


def _highest(*values: float | None) -> float | None:
    return max((value for value in values if value is not None), default=None)


def mean_evidence(cards: Sequence[Evidence]) -> Evidence:
    """Of each figure that all the cards have."""
    means = {
        field.name: fmean(values)
        for field in fields(Evidence)
        if None not in (values := [getattr(card, field.name) for card in cards])
    }
    return Evidence(**means, gpus=len(cards))


def job_cpu_percent(readings: Readings, work: Window) -> float | None:
    used = readings.series(JOB, "cpu_s").within(work)
    if len(used.t_s) < 2:
        return None
    return max(100 * float((used.values[-1] - used.values[0]) / (used.t_s[-1] - used.t_s[0])), 0.0)
