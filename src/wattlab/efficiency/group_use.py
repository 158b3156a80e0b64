"""Several boards together: their sums, their diagnosis, and those that lag behind the rest."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from wattlab.efficiency.board_use import Use
from wattlab.efficiency.diagnosis import diagnose
from wattlab.schema.cluster import GroupUsage, Straggler, Usage
from wattlab.schema.diagnosis import Diagnosis, Evidence
from wattlab.timeline.energy import add

# A straggler is under this share of its peers' median, and at least this far below it.
LAGS = {
    "util_percent": (0.8, 10.0),
    "tensor_active_percent": (0.8, 10.0),
    "sm_clock_mhz": (0.85, 100.0),
}
_COLLECT_MORE = (
    "Collect SM, tensor and memory activity: DCGM_FI_PROF_SM_ACTIVE, _PIPE_TENSOR_ACTIVE and "
    "_DRAM_ACTIVE in dcgm-exporter, or `dcgmi dmon -e 203,1002,1004,1005`."
)
_SUMS = ("power_w", "memory_used_bytes")
_PERCENTS = [field.name for field in fields(Usage) if field.name.endswith("_percent")]


def usage(uses: Sequence[Use]) -> dict[str, Any]:
    """The fields of `Usage`."""
    energy = add({use.origin.board: use.energy for use in uses})
    if all(use.energy.coverage is None for use in uses):
        energy = replace(energy, coverage=None)
    figures: dict[str, Any] = {name: _mean(uses, name) for name in _PERCENTS}
    for name in _SUMS:
        known = [use.means[name] for use in uses if name in use.means]
        figures[name] = sum(known) if known else None
    return figures | {"gpus": len(uses), "energy": energy, "energy_j": energy.joules}


def group(name: str, uses: Sequence[Use]) -> GroupUsage:
    seconds = [use.seconds for use in uses if use.seconds is not None]
    hours = sum(seconds) / 3600 if seconds else None
    return GroupUsage(name=name, gpu_hours=hours, diagnosis=diagnosis(uses), **usage(uses))


def diagnosis(uses: Sequence[Use]) -> Diagnosis | None:
    """Idle GPUs are left out: they would make the busy ones look starved of input."""
    if not (working := [use for use in uses if use.working]):
        return None
    figures: dict[str, Any] = {f.name: _mean(working, f.name) for f in fields(Evidence)}
    found = diagnose(Evidence(**figures | {"gpus": len(working)}))
    if found.verdict == "not_enough_evidence" and figures["sm_active_percent"] is None:
        return replace(found, next_step=_COLLECT_MORE)  # a cluster has no spans to add counts to
    return found


def stragglers(name: str, uses: Sequence[Use]) -> Iterator[Straggler]:
    """Only working GPUs of one model are compared."""
    models = defaultdict(list)
    for use in uses:
        if use.working:
            models[use.origin.model].append(use)
    for alike in models.values():
        named = set()
        for figure, (share, distance) in LAGS.items():
            boards = [use.origin.board for use in alike if figure in use.means]
            values = np.array([use.means[figure] for use in alike if figure in use.means])
            for place in np.flatnonzero(values <= values.max(initial=0) - distance):
                value, peers = float(values[place]), float(np.median(np.delete(values, place)))
                if (
                    value < share * peers
                    and peers - value >= distance
                    and boards[place] not in named
                ):
                    named.add(boards[place])
                    yield Straggler(boards[place], name, figure, value, peers)


def _mean(uses: Sequence[Use], name: str) -> float | None:
    known = [use for use in uses if name in use.means]
    if not known:
        return None
    return sum(u.means[name] * u.weight for u in known) / sum(use.weight for use in known)
