"""Machine, foreground and marginal energy, and the warnings that apply beside a background."""

from dataclasses import replace

from wattlab.recording.baseline import baseline_warnings
from wattlab.recording.estimate import WATTS_PER_THREAD, WATTS_PER_THREAD_RANGE
from wattlab.recording.job_share import BUSY_CPU_PERCENT
from wattlab.schema.journal import BackgroundAccount
from wattlab.schema.summary import EnergyParts, Summary
from wattlab.timeline.energy import Energy, add, unavailable

_LOST = unavailable("the background was not followed to the run's end")


def machine_energy(summary: Summary, account: BackgroundAccount | None) -> Energy:
    """Sensors see the background by themselves. The CPU estimate has to be told of it."""
    if account is None or summary.energy.cpu.method != "estimated":
        return summary.energy.total
    if account.cpu_time_s is None:
        return _LOST
    what = "CPU time of the run and its background"
    return _with_cpu_time(summary, summary.energy, account.cpu_time_s, what)


def foreground_energy(summary: Summary) -> Energy:
    return _whole(summary.job_share, summary)


def marginal_energy(summary: Summary, account: BackgroundAccount | None) -> Energy:
    if account is None:
        return unavailable("the run had no background")
    if account.cpu_time_s is None:
        return _LOST
    if summary.baseline is None or account.alone_cpu_percent is None:
        return unavailable("the background was not measured alone; set `alone_s` above 0")
    above = summary.baseline.above_idle
    total = _whole(above, summary)
    if total.joules is None or above.cpu.method != "estimated":
        return total
    expected_s = account.alone_cpu_percent / 100 * summary.duration_s
    what = "CPU time of the run, less what it took from its background"
    return _with_cpu_time(summary, above, account.cpu_time_s - expected_s, what)


def run_warnings(summary: Summary, account: BackgroundAccount | None) -> list[str]:
    """Without those that only say that the background was there."""
    if account is None:
        return list(summary.warnings)
    not_idle = baseline_warnings(summary.baseline) if summary.baseline else []
    expected = ("Other processes were using", "Other processes had the GPU open", *not_idle)
    found = [warning for warning in summary.warnings if not warning.startswith(expected)]
    if account.problem and account.status != "lost":
        found.insert(
            0,
            f"The load {account.name!r} {account.problem}. Such runs stay out of the parallel "
            "summary; see background.log in their folders.",
        )
    cpu_warned = any(w.startswith("Other processes were using the CPU") for w in summary.warnings)
    if cpu_warned and account.cpu_time_s is not None:
        ours_percent = 100 * (account.cpu_time_s + (summary.process.cpu_time_s or 0.0))
        rest_percent = (summary.others.cpu_avg_percent or 0.0) - (
            100 * account.cpu_time_s / summary.duration_s
        )
        if rest_percent > max(BUSY_CPU_PERCENT, ours_percent / summary.duration_s / 10):
            found.append(
                "Work other than the run and its background was using the CPU, and machine "
                "energy includes it."
            )
    return found


def _whole(parts: EnergyParts, summary: Summary) -> Energy:
    """A total that lacks a part of the machine's would look like a small share of it."""
    for name in ("cpu", "dram", "gpu"):
        part: Energy = getattr(parts, name)
        if getattr(summary.energy, name).joules is not None and (
            part.joules is None or set(part.missing) - set(summary.energy.total.missing)
        ):
            return unavailable(part.reason or f"a part of the {name} energy is not known")
    return parts.total


def _with_cpu_time(summary: Summary, parts: EnergyParts, extra_s: float, what: str) -> Energy:
    """The total of `parts`, with `extra_s` more CPU time in its estimate."""
    watts = summary.watts_per_thread or WATTS_PER_THREAD
    cpu_s = (parts.cpu.joules or 0.0) / watts + extra_s
    reason = f"{what} × {watts:g} W per thread; idle power and other processes are left out"
    cpu = replace(parts.cpu, joules=cpu_s * watts, scope="package", reason=reason)
    if cpu.low_j is not None:
        low_j, high_j = sorted(cpu_s * bound_w for bound_w in WATTS_PER_THREAD_RANGE)
        cpu = replace(cpu, low_j=low_j, high_j=high_j)
    total = add({"cpu": cpu, "dram": parts.dram, "gpu": parts.gpu})
    return replace(total, missing=parts.total.missing)
