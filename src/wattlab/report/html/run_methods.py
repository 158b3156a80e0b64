"""A run's methods paragraph, from what its record says."""

from collections import Counter
from collections.abc import Iterator

from wattlab.report.text import seconds
from wattlab.schema.summary import Summary

_PARTS = {"package": "CPU package", "dram": "DRAM", "gpu": "GPU board"}
_SOURCES = {
    "powercap": "RAPL, through Linux powercap",
    "perf": "RAPL, through perf",
    "nvml": "NVML",
}
_HOW = {
    "counter": "was read from hardware energy counters",
    "integrated": "was integrated from power readings over their timestamps",
    "apportioned": "was apportioned from energy counters that update too seldom to resolve the run",
}


def run_methods(summary: Summary) -> str:
    return " ".join([_setting(summary), *_energy(summary), *_limits(summary), *_work(summary)])


def _setting(summary: Summary) -> str:
    machines = [host.machine for host in summary.hosts]
    version = machines[0].versions.get("wattlab") if machines else None
    cpus = Counter(f"{m.cpu}, {m.logical_cpus or 'unknown'} threads, {m.system}" for m in machines)
    hosts = " and ".join(
        f"{'one host' if count == 1 else f'{count} hosts'} ({text})" for text, count in cpus.items()
    )
    cards = Counter(device.name for device in summary.devices if device.kind == "gpu")
    gpus = " and ".join(f"{count} × {name}" for name, count in cards.items())
    drivers = sorted({host.gpu_driver for host in summary.hosts if host.gpu_driver})
    return (
        f"One run of {seconds(summary.duration_s)} was recorded with wattlab"
        + (f" {version}" if version else "")
        + f" on {hosts}"
        + (f" with {gpus}" if gpus else "")
        + (f" (driver {', '.join(drivers)})." if gpus and drivers else ".")
    )


def _energy(summary: Summary) -> Iterator[str]:
    read: dict[tuple[str, str], dict[str, None]] = {}
    for device in summary.devices:
        if device.counted and device.energy.method in _HOW:
            read.setdefault((device.energy.method, device.source), {})[_PARTS[device.kind]] = None
    for (method, source), parts in read.items():
        yield f"{' and '.join(parts)} energy {_HOW[method]} ({_SOURCES.get(source, source)})."
    if read:
        yield "These sensors cover whole devices, so idle power and other processes are included."
    if summary.watts_per_thread and summary.energy.cpu.joules is not None:
        where = (
            " where it had no sensor" if any(_PARTS["package"] in p for p in read.values()) else ""
        )
        yield (
            f"CPU energy was not measured{where}: it was estimated as the job's CPU time × "
            f"{summary.watts_per_thread:g} W per busy thread, which leaves out idle power."
        )
    if summary.baseline and summary.baseline.above_idle.total.joules is not None:
        yield (
            f"Energy above idle subtracts the mean power of {seconds(summary.baseline.duration_s)} "
            "recorded before the job."
        )


def _limits(summary: Summary) -> Iterator[str]:
    total = summary.energy.total
    if total.joules is None:
        yield "No energy figure could be obtained."
        return
    lacking = [name.upper() if name in ("cpu", "dram", "gpu") else name for name in total.missing]
    start = f"{', '.join(lacking)} and " if lacking else ""
    yield (
        f"The total leaves out {start}the rest of the machine "
        "(fans, disks, network and power supply losses)."
    )
    if total.coverage is not None and total.coverage < 0.995:
        yield f"Readings cover {total.coverage:.1%} of the time, and were not extrapolated."


def _work(summary: Summary) -> Iterator[str]:
    if summary.spans:
        yield "Energy was assigned to marked spans afterwards, from their timestamps."
    if any(span.energy.total.method == "apportioned" for span in summary.spans.values()):
        yield "Figures marked as apportioned are shares of a measured amount, not measurements."
    found = summary.throughput
    if found and found.mfu is not None and found.peak and found.peak.tflops:
        yield (
            f"MFU is the model's FLOP rate ({found.flops_basis}) over a peak of "
            f"{found.peak.tflops:,.4g} TFLOP/s ({found.peak.dtype})."
        )
