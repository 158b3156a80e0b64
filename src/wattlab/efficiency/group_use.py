"""Several boards together: their sums, and those that lag behind the rest."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from wattlab.efficiency.board_use import Use, mean_of
from wattlab.efficiency.group_diagnosis import diagnosis
from wattlab.schema.cluster import GroupUsage, Straggler, Usage
from wattlab.timeline.energy import add

# A straggler is under this share of its peers' median, and at least this far below it.
LAGS = {
    "util_percent": (0.8, 10.0),
    "tensor_active_percent": (0.8, 10.0),
    "sm_clock_mhz": (0.85, 100.0),
}
_SUMS = ("power_w", "memory_used_bytes")
_PERCENTS = [field.name for field in fields(Usage) if field.name.endswith("_percent")]


def usage(uses: Sequence[Use]) -> dict[str, Any]:
    """The fields of `Usage`."""
    energy = add({use.origin.board: use.energy for use in uses})
    if all(use.energy.coverage is None for use in uses):
        energy = replace(energy, coverage=None)
    figures: dict[str, Any] = {name: mean_of(uses, name) for name in _PERCENTS}
    for name in _SUMS:
        known = [use.means[name] for use in uses if name in use.means]
        figures[name] = sum(known) if known else None
    return figures | {"gpus": len(uses), "energy": energy, "energy_j": energy.joules}


def group(name: str, uses: Sequence[Use], *, one_job: bool = False) -> GroupUsage:
    seconds = [use.seconds for use in uses if use.seconds is not None]
    hours = sum(seconds) / 3600 if seconds else None
    found = diagnosis(uses, one_job=one_job)
    return GroupUsage(name=name, gpu_hours=hours, diagnosis=found, **usage(uses))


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
