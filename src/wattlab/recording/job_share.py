"""The job's share of devices that it may not have had to itself."""

from dataclasses import dataclass, replace

import numpy as np

from wattlab.recording.meters import Meter
from wattlab.recording.parts import ESTIMATE, Parts
from wattlab.schema.summary import EnergyParts, Others
from wattlab.store.readings import Readings
from wattlab.timeline.channel import JOB, MACHINE
from wattlab.timeline.curve import Curve, from_power, from_totals
from wattlab.timeline.energy import Energy, unavailable
from wattlab.timeline.series import Floats, Window

# Shares are taken over stretches this long, so they follow a neighbour that comes and goes.
STRETCH_S = 2.0
# Others are worth a warning from here: percent of one logical CPU, and of a GPU's time.
BUSY_CPU_PERCENT = 25.0
BUSY_GPU_PERCENT = 5.0
SHORTEST_JUDGED_S = 1.0

NO_PROCESS_USE = (
    "the driver does not say which processes used the card (as under MIG), or gives process ids "
    "that this container cannot see (start it with --pid=host)"
)


@dataclass(frozen=True)
class JobShare:
    energy: EnergyParts
    others: Others
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class _Use:
    """In each stretch: CPU seconds, or percent-seconds of a GPU."""

    job: Floats
    others: Floats


def job_share(parts: Parts, readings: Readings, cpu_time: Curve | None, window: Window) -> JobShare:
    edges_s = np.linspace(window.start_s, window.end_s, int(window.duration_s / STRETCH_S) + 2)
    cpu = _cpu_use(readings, cpu_time, edges_s)
    gpus = {uuid: _gpu_use(uuid, readings, edges_s) for uuid in parts.gpu}

    def figure(device: str) -> Energy:
        meter = parts.meters[device]
        if device == ESTIMATE:
            return meter.over(window)
        if device in gpus:
            return _share(meter, gpus[device], edges_s, "its use of the GPU", NO_PROCESS_USE)
        return _share(meter, cpu, edges_s, "CPU time", "CPU time could not be read")

    duration_s = max(window.duration_s, 1e-9)
    gpu_percents = [float(use.others.sum()) / duration_s for use in gpus.values() if use]
    counts = [readings.series(uuid, "other_processes").within(window).highest() for uuid in gpus]
    others = Others(
        cpu_avg_percent=100 * float(cpu.others.sum()) / duration_s if cpu else None,
        gpu_avg_percent=max(gpu_percents, default=None),
        gpu_processes=max((int(count) for count in counts if count is not None), default=None),
    )
    warnings = _warnings(others, cpu, ESTIMATE in parts.meters, window)
    return JobShare(parts.add_up(figure), others, tuple(warnings))


def _cpu_use(readings: Readings, cpu_time: Curve | None, edges_s: Floats) -> _Use | None:
    busy = readings.series(MACHINE, "cpu_s").valid()
    if cpu_time is None or len(busy.t_s) < 2 or not len(readings.series(JOB, "cpu_s").t_s):
        return None
    job_s = np.diff(cpu_time.at(edges_s))
    return _Use(
        job_s, np.maximum(np.diff(from_totals(busy.t_s, busy.values).at(edges_s)) - job_s, 0)
    )


def _gpu_use(uuid: str, readings: Readings, edges_s: Floats) -> _Use | None:
    job, others = (
        from_power(readings.series(uuid, quantity))
        for quantity in ("job_use_percent", "others_use_percent")
    )
    if job is None or others is None or not job.over(Window(edges_s[0], edges_s[-1]))[1]:
        return None
    return _Use(np.diff(job.at(edges_s)), np.diff(others.at(edges_s)))


def _share(meter: Meter, use: _Use | None, edges_s: Floats, by: str, why_not: str) -> Energy:
    whole = meter.over(Window(edges_s[0], edges_s[-1]))
    if meter.curve is None or whole.joules is None:
        return whole
    if use is None:
        return unavailable(why_not)
    everyone = use.job + use.others
    overall = use.job.sum() / everyone.sum() if everyone.any() else 0.0
    # A stretch in which the device stood idle is shared as the rest of the run is.
    shares = np.divide(use.job, everyone, np.full(len(everyone), overall), where=everyone > 0)
    joules = float(shares @ np.diff(meter.curve.at(edges_s)))
    reason = f"the job's share by {by}, idle power included"
    return replace(whole, joules=joules, method="apportioned", scope="job", reason=reason)


def _warnings(others: Others, cpu: _Use | None, estimated: bool, window: Window) -> list[str]:
    found = []
    if window.duration_s < SHORTEST_JUDGED_S:
        return []
    percent = others.cpu_avg_percent or 0.0
    # The estimate is the job's alone, whatever else ran.
    if (
        cpu
        and not estimated
        and percent > BUSY_CPU_PERCENT
        and cpu.others.sum() > cpu.job.sum() / 10
    ):
        found.append(
            "Other processes were using the CPU, and package energy includes them; see the job's "
            "share."
        )
    if (others.gpu_avg_percent or 0.0) > BUSY_GPU_PERCENT:
        found.append(
            "Other processes were using the GPU, and its energy includes them; see the job's share."
        )
    elif others.gpu_avg_percent is None and others.gpu_processes:
        found.append(
            "Other processes had the GPU open, and its energy includes any work of theirs."
        )
    return found
