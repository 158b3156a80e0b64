"""What this machine can measure, found by taking a short recording."""

import os
import tempfile
import time
from contextlib import closing, nullcontext
from dataclasses import dataclass

from wattlab.recording.recorder import Options, Recorder
from wattlab.recording.validation import Validation, compare_methods
from wattlab.recording.workload import loaded
from wattlab.schema.hardware import Hardware
from wattlab.schema.summary import DeviceSummary, EnergyParts, Summary
from wattlab.sensors.target import Target
from wattlab.timeline.energy import Method

TRIAL_S = 0.6
VALIDATION_S = 10.0


@dataclass(frozen=True)
class SensorCheck:
    source: str
    part: str
    works: bool
    detail: str
    fix: str | None = None


@dataclass(frozen=True)
class Checkup:
    methods: dict[str, Method]
    """How `cpu`, `dram` and `gpu` energy would be obtained here."""
    sensors: tuple[SensorCheck, ...]
    warnings: tuple[str, ...]
    validation: Validation | None = None


def doctor(*, validate: bool = False) -> Checkup:
    """Try every sensor, and say for each that it works, or why not and what would fix it.

    With `validate`, do so under a ten-second load, and compare the methods with each other.
    """
    target = Target(os.getpid(), dict(os.environ), every_source=True)
    with tempfile.TemporaryDirectory(prefix="wattlab-") as folder:
        recorder = Recorder(target, ["wattlab", "doctor"], None, Options(folder))
        has_gpu = any(device.kind == "gpu" for device in recorder.inventory.devices)
        with closing(recorder.sampler), loaded(gpu=has_gpu) if validate else nullcontext() as load:
            recorder.start()
            time.sleep(VALIDATION_S if validate else TRIAL_S)
            summary = recorder.stop(recorder.close_window(), "completed")
    problems = [
        SensorCheck(problem.source, problem.part, False, problem.reason, problem.fix)
        for problem in recorder.inventory.problems
    ]
    working = [_check(device, summary.duration_s) for device in summary.devices]
    working += [_activity_check(d, d.hardware) for d in summary.devices if d.hardware]
    sensors = (*working, *problems, _process_check(summary))
    return Checkup(
        _methods(summary.energy),
        sensors,
        summary.warnings,
        compare_methods(summary, load) if load else None,
    )


def _methods(energy: EnergyParts) -> dict[str, Method]:
    return {"cpu": energy.cpu.method, "dram": energy.dram.method, "gpu": energy.gpu.method}


def _check(device: DeviceSummary, duration_s: float) -> SensorCheck:
    energy = device.energy
    part = "cpu" if device.kind == "package" else device.kind
    name = device.name if device.name == device.id else f"{device.name} {device.id}"
    if energy.joules is None or not energy.coverage:
        return SensorCheck(device.source, part, False, f"{name}: {energy.reason}")
    detail = f"{name}: {energy.joules / (energy.coverage * duration_s):.1f} W now"
    if energy.method == "integrated":
        detail += f", from power readings, because {energy.reason}"
    if not device.counted:
        detail += " (overlaps another zone, so it is not added)"
    return SensorCheck(device.source, part, True, detail)


def _activity_check(card: DeviceSummary, hardware: Hardware) -> SensorCheck:
    reason = hardware.missing.get("sm_active_percent")
    detail = f"SM, tensor and memory activity of {card.id[:12]}: {reason or 'through GPM'}"
    return SensorCheck(card.source, "gpu activity", reason is None, detail)


def _process_check(summary: Summary) -> SensorCheck:
    if summary.process.memory_peak_bytes is None:
        return SensorCheck("process", "job", False, "processes cannot be read", "mount /proc")
    return SensorCheck("process", "job", True, "CPU time and memory of the job's processes")
