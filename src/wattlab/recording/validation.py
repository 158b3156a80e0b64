"""Comparing the ways in which one device can be read."""

from collections.abc import Iterator
from dataclasses import dataclass

from wattlab.recording.estimate import WATTS_PER_THREAD
from wattlab.schema.record import SamplerCost
from wattlab.schema.summary import Summary
from wattlab.timeline.energy import Energy, add


@dataclass(frozen=True)
class Comparison:
    device: str
    method: str
    energy_j: float
    other_method: str
    other_energy_j: float
    difference_percent: float
    """How far the other method's mean power is from the first's."""


@dataclass(frozen=True)
class Validation:
    duration_s: float
    load: str
    comparisons: tuple[Comparison, ...]
    tick_s: dict[str, float]
    watts_per_thread: float | None
    """Package energy ÷ CPU time under full load, idle power included."""
    sampler: SamplerCost | None


def compare_methods(summary: Summary, load: str) -> Validation:
    cpu, used_s = summary.energy.cpu, summary.process.cpu_time_s
    measured_j = cpu.joules if cpu.method == "counter" else None
    return Validation(
        duration_s=summary.duration_s,
        load=load,
        comparisons=tuple(pair for pair in _comparisons(summary) if pair),
        tick_s={device.id: device.tick_s for device in summary.devices if device.tick_s},
        watts_per_thread=measured_j / used_s if measured_j and used_s else None,
        sampler=summary.hosts[0].sampler,
    )


def _comparisons(summary: Summary) -> Iterator[Comparison | None]:
    for kind, energy in (("package", summary.energy.cpu), ("dram", summary.energy.dram)):
        spare = [
            d for d in summary.devices if (d.kind, d.source, d.counted) == (kind, "perf", False)
        ]
        yield _compare(kind, "powercap", energy, "perf", add({d.id: d.energy for d in spare}))
    if (used_s := summary.process.cpu_time_s) is not None:
        estimate = Energy(used_s * WATTS_PER_THREAD, "estimated", "job", 1.0)
        yield _compare("package", "counter", summary.energy.cpu, "estimated", estimate)
    for device in summary.devices:
        if device.integrated:
            yield _compare(device.id, "counter", device.energy, "integrated", device.integrated)


def _compare(
    device: str, method: str, energy: Energy, other_method: str, other: Energy
) -> Comparison | None:
    if not (energy.joules and energy.coverage and other.joules and other.coverage):
        return None
    if energy.method != "counter":
        return None
    ratio = (other.joules / other.coverage) / (energy.joules / energy.coverage)
    return Comparison(device, method, energy.joules, other_method, other.joules, 100 * (ratio - 1))
