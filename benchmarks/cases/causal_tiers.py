"""`wattlab causal` on 25 columns in tiers, from start to exit."""

import json
from collections.abc import Iterator
from statistics import median

import numpy as np

from benchmarks.harness.lab import BIN, Lab, require
from benchmarks.harness.table import Row, Target, megabytes, seconds

USES_PEERS = False
REPEATS = 3
ROWS = 300
# Settings, mediators and outcomes. 15 is the largest tier given the structure-modular prior.
SHAPES = ((10, 10, 5), (5, 15, 5))
LIMIT_S = 15
LIMIT_BYTES = 1.5e9


def run(lab: Lab) -> Iterator[Row]:
    for shape in SHAPES:
        names = [f"x{number}" for number in range(sum(shape))]
        data, true = _simulate(shape[0], names)
        path = lab.new_folder() / "table.csv"
        np.savetxt(path, data, delimiter=",", header=",".join(names), comments="")
        settings, mediators, outcomes = map(",".join, np.split(names, np.cumsum(shape[:2])))
        tiers = ["--settings", settings, "--tier", mediators, "--tier", outcomes]
        command = [BIN / "wattlab", "causal", path, *tiers, "--outcome", names[-1], "--json"]
        runs = [lab.run(command) for _ in range(REPEATS)]
        _check(json.loads(runs[0].stdout), shape, true)

        wall_s, cpu_s = median(run.wall_s for run in runs), median(run.cpu_s for run in runs)
        peak_bytes = max(run.peak_bytes for run in runs)
        yield Row(
            f"`wattlab causal`, tiers of {', '.join(map(str, shape))}",
            f"{seconds(wall_s)} (CPU {seconds(cpu_s)}), {megabytes(peak_bytes)}",
            target=Target(
                f"≤ {LIMIT_S} s, ≤ {LIMIT_BYTES / 1e9:g} GB",
                wall_s <= LIMIT_S and peak_bytes <= LIMIT_BYTES,
            ),
        )


def _simulate(settings: int, names: list[str]) -> tuple[np.ndarray, set[tuple[str, str]]]:
    """Each column after the settings is the sum of two earlier ones, standardised, and noise."""
    rng, true = np.random.default_rng(0), set()
    data = rng.normal(size=(ROWS, len(names)))
    for child in range(settings, len(names)):
        for parent in rng.choice(child, 2, replace=False):
            data[:, child] += data[:, parent] / data[:, parent].std()
            true.add((names[parent], names[child]))
    return data, true


def _check(graph: dict, shape: tuple[int, ...], true: set[tuple[str, str]]) -> None:
    (stratum,) = graph["strata"]
    kept = (len(stratum["settings"]), *map(len, stratum["tiers"]))
    require(graph["exact"] and kept == shape, f"the graph has tiers of {kept}, not {shape}")
    found = {(edge["from"], edge["to"]) for edge in graph["edges"] if edge["probability"] >= 0.5}
    overlap = len(found & true) / len(found | true)
    require(overlap >= 0.8, f"the likely edges and the true ones overlap by only {overlap:.0%}")
