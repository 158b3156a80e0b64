"""Each device's figures over a run, with warnings where they should not be taken at face value."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wattlab.recording.gpu_stats import card_stats
from wattlab.recording.hardware_stats import card_hardware
from wattlab.recording.meters import Meter, duplicates, gpu_meters, rapl_meter
from wattlab.schema.record import Device, Host
from wattlab.schema.summary import DeviceSummary
from wattlab.store.readings import Readings
from wattlab.timeline.series import Floats, Series, Window

COUNTER_GAP = 0.10
MIN_POWER_READINGS = 5
# Under this, time is missing only because the record stops between two of the sensor's updates.
UNCOVERED_S = 0.5


@dataclass(frozen=True)
class Devices:
    summaries: tuple[DeviceSummary, ...]
    counted: dict[Device, Meter]
    warnings: tuple[str, ...]


def describe_devices(host: Host, readings: Readings, window: Window) -> Devices:
    repeated = duplicates(host.inventory.devices, readings)
    summaries, counted, warnings = [], {}, list[str]()
    for device in host.inventory.devices:
        is_gpu = device.kind == "gpu"
        meter, check = (
            gpu_meters(device, readings, window) if is_gpu else (rapl_meter(device, readings), None)
        )
        energy = meter.over(window)
        summary = DeviceSummary(
            id=device.id,
            kind=device.kind,
            name=device.name,
            host=host.machine.name,
            source=device.source,
            energy=energy,
            counted=device.kind in ("package", "dram", "gpu") and device.id not in repeated,
            shared=device.shared,
            integrated=check.over(window) if check else None,
            tick_s=meter.curve.tick_s if meter.curve else None,
            gpu_stats=card_stats(device.id, readings, window, energy) if is_gpu else None,
            hardware=card_hardware(device.id, readings, window) if is_gpu else None,
        )
        summaries.append(summary)
        if summary.counted:
            counted[device] = meter
        warnings += _warnings(summary, readings.series(device.id, "power_w").within(window), window)
    return Devices(tuple(summaries), counted, tuple(warnings))


def _warnings(device: DeviceSummary, power: Series, window: Window) -> Iterator[str]:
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


def _disagree(counter_w: float, integrated_w: float, samples_w: Floats) -> bool:
    """By more than sampling a changing load a few times could explain."""
    if len(samples_w) < MIN_POWER_READINGS:
        return False
    chance_w = 3 * samples_w.std() / np.sqrt(len(samples_w))
    return bool(abs(counter_w - integrated_w) > COUNTER_GAP * counter_w + chance_w)
