"""The time to wrap a command that does nothing."""

import csv
import json
from collections.abc import Iterator
from functools import partial
from statistics import median

from benchmarks.harness.lab import CODECARBON_RUN, WATTLAB_RUN, Env, Lab, interleaved, require
from benchmarks.harness.table import SIMULATED, Row, compare

USES_PEERS = True
REPEATS = 5


def run(lab: Lab) -> Iterator[Row]:
    for label, env, gpus in (("no GPU", lab.gpus(0), 0), (f"1 GPU, {SIMULATED}", lab.gpus(1), 1)):
        times = interleaved(
            1 + REPEATS,  # the first round fills the caches
            ours=partial(_wattlab_s, lab, env, gpus),
            peer=partial(_codecarbon_s, lab, env, gpus),
        )
        ours_s, peer_s = median(times["ours"][1:]), median(times["peer"][1:])
        yield compare(f"`wattlab run -- true` ({label})", ours_s, "CodeCarbon", peer_s, times=5)


def _wattlab_s(lab: Lab, env: Env, gpus: int) -> float:
    finished = lab.run([*WATTLAB_RUN, "true"], env)
    saved = next(finished.folder.glob("*/*/summary.json"), None)
    require(saved, "wattlab saved no summary")
    found = sum(device["kind"] == "gpu" for device in json.loads(saved.read_text())["devices"])
    require(found == gpus, f"wattlab found {found} of {gpus} GPUs")
    return finished.wall_s


def _codecarbon_s(lab: Lab, env: Env, gpus: int) -> float:
    finished = lab.run([*CODECARBON_RUN, "true"], env)
    saved = finished.folder / "emissions.csv"
    require(saved.exists(), "CodeCarbon saved no emissions")
    (row,) = csv.DictReader(saved.read_text().splitlines())
    found = int(row["gpu_count"] or 0)
    require(found == gpus, f"CodeCarbon found {found} of {gpus} GPUs")
    return finished.wall_s
