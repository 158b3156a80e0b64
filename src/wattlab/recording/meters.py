"""From each device's raw readings to one energy curve, by the best method that they allow."""

from dataclasses import dataclass, replace

import numpy as np

from wattlab.schema.record import Device
from wattlab.store.readings import Readings
from wattlab.timeline import curve as curves
from wattlab.timeline.curve import Curve
from wattlab.timeline.energy import Energy, Method, Scope, unavailable
from wattlab.timeline.series import Series, Window

# A window shorter than this many of the counter's ticks is mostly its edges.
RESOLVED_TICKS = 4
# Two dies whose counters stay this close are one counter, listed twice.
MIRROR_J = 0.5


@dataclass(frozen=True)
class Meter:
    """A running total of joules, and what kind of figure it gives."""

    curve: Curve | None
    method: Method
    scope: Scope
    reason: str | None = None
    error_range: tuple[float, float] | None = None
    """Factors that give the low and the high end of a figure."""

    def over(self, window: Window) -> Energy:
        if self.curve is None:
            return unavailable(self.reason or "there are no readings")
        if window.duration_s <= 0:
            return unavailable("the recording ended before its first reading")
        energy = self.figure(*self.curve.over(window))
        tick_s = self.curve.tick_s
        if energy.joules is not None and tick_s and window.duration_s < RESOLVED_TICKS * tick_s:
            reason = f"a share of the counter's steps, which are {tick_s * 1e3:.0f} ms apart"
            return replace(energy, method="apportioned", reason=reason)
        return energy

    def figure(self, joules: float, coverage: float) -> Energy:
        if coverage <= 0:
            return unavailable("the sensor gave no readings for this time")
        if joules <= 0 and self.method == "counter":
            return unavailable("the counter did not advance in this time")
        low_j, high_j = (joules * f for f in self.error_range) if self.error_range else (None, None)
        return Energy(joules, self.method, self.scope, coverage, self.reason, low_j, high_j)


def rapl_meter(device: Device, readings: Readings) -> Meter:
    curve = curves.from_counter(readings.series(device.id, "energy_j"), device.range_j)
    if curve is None:
        return Meter(None, "counter", "package", f"{device.name} could not be read")
    if curve.total[-1] == 0:  # some hypervisors offer a counter that stands still
        return Meter(None, "counter", "package", f"the counter of {device.name} does not advance")
    return Meter(curve, "counter", "package")


def gpu_meters(device: Device, readings: Readings, window: Window) -> tuple[Meter, Meter]:
    """The meter to use, and integrated power as a check on it."""
    series = readings.series(device.id, "energy_j")
    counter = curves.from_ticking_counter(series)
    power = curves.from_power(readings.series(device.id, "power_w"))
    integrated = Meter(power, "integrated", "device")
    if counter and (not power or counter.over(window)[1] >= _needed_coverage(power, window)):
        return Meter(counter, "counter", "device"), integrated
    if counter:
        fault = "the card's energy counter stopped answering"
    elif len(series.valid().t_s):
        fault = "the card's energy counter does not advance"
    else:
        fault = "the card gives no energy counter"
    return replace(integrated, reason=fault if power else f"{fault}, and no power"), integrated


def _needed_coverage(power: Curve, window: Window) -> float:
    """The counter is preferred unless it misses clearly more of the window than power does."""
    return max(power.over(window)[1] - max(0.05, 0.5 / max(window.duration_s, 1e-9)), 1e-9)


def duplicates(devices: tuple[Device, ...], readings: Readings) -> set[str]:
    """The CPU zones that repeat another: a second source's, and dies that share a counter."""
    zones = [device for device in devices if device.kind in ("package", "dram")]
    repeated = {zone.id for zone in zones if zone.source != zones[0].source}
    dies: dict[tuple[str, str], list[Series]] = {}
    for zone in zones:
        package, is_die, _ = zone.id.partition("-die-")
        if is_die:
            series = readings.series(zone.id, "energy_j")
            siblings = dies.setdefault((package, zone.kind), [])
            if any(_mirrors(series, sibling) for sibling in siblings):
                repeated.add(zone.id)
            siblings.append(series)
    return repeated


def _mirrors(one: Series, other: Series) -> bool:
    apart_j = np.abs(one.values - other.values)
    moved = np.r_[False, np.diff(one.values) != 0] & np.isfinite(apart_j)
    return bool(moved.any() and np.median(apart_j[np.argmax(moved) :]) < MIRROR_J)
