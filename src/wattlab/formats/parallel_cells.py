"""The run table's cells that say how a run fared beside its background."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from wattlab.schema.journal import Attempt
from wattlab.timeline.energy import Energy, unavailable

_NOT_RECORDED = unavailable("the journal is older than this figure")


def parallel_cells(attempts: Sequence[Attempt]) -> Iterator[dict[str, Any]]:
    """For each attempt in turn. The slowdown is against solo runs made before or after it."""
    solo_s: defaultdict[object, list[float]] = defaultdict(list)
    for attempt in attempts:
        if attempt.run.mode == "solo" and attempt.status == "completed":
            solo_s[_pair(attempt)].append(attempt.duration_s)
    mean_s = {pair: fmean(durations_s) for pair, durations_s in solo_s.items()}

    for attempt in attempts:
        cells = energy_cells(
            {
                "energy_machine": attempt.machine_energy or _NOT_RECORDED,
                "energy_foreground": attempt.foreground_energy or _NOT_RECORDED,
                "energy_marginal": attempt.marginal_energy or _NOT_RECORDED,
            }
        )
        if account := attempt.background:
            cells["background"] = account.name
            cells["background_status"] = account.status
            cells["background_restarts"] = account.restarts
            cells["background_cpu_time_seconds"] = account.cpu_time_s
            if attempt.status == "completed" and (alone_s := mean_s.get(_pair(attempt))):
                cells["slowdown"] = attempt.duration_s / alone_s
        yield cells


def energy_cells(energies: Mapping[str, Energy]) -> dict[str, Any]:
    return {
        f"{name}_{field}": getattr(energy, field)
        for name, energy in energies.items()
        for field in ("joules", "method", "scope", "coverage")
    }


def _pair(attempt: Attempt) -> object:
    return attempt.run.model, attempt.run.config_id, attempt.host
