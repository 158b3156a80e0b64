"""How the time of `analyze`, with its audit, grows with the rows of a table."""

import time
from collections.abc import Iterator

import numpy as np
import pandas as pd

import wattlab
from benchmarks.harness.lab import Lab
from benchmarks.harness.table import Row, Target, seconds

USES_PEERS = False
ROWS = 2_000


def run(lab: Lab) -> Iterator[Row]:
    small_s, large_s = _time_s(lab, ROWS), _time_s(lab, 10 * ROWS)
    yield Row(f"`analyze`, {ROWS:,} rows", seconds(small_s))
    target = Target("≤ 10× the time", large_s <= 10 * small_s)
    yield Row(f"`analyze`, {10 * ROWS:,} rows", seconds(large_s), target=target)


def _time_s(lab: Lab, rows: int) -> float:
    rng = np.random.default_rng(0)
    epochs, dropout = np.repeat([rng.integers(5, 80, rows // 2), rng.random(rows // 2)], 2, axis=1)
    duration_s = 10 * epochs * rng.lognormal(sigma=0.05, size=rows)
    columns = {
        "model": np.repeat(list("abcde"), rows // 5),
        "mode": np.resize(["solo", "parallel"], rows),
        "training_success": True,
        "hyperparam_epochs": epochs,
        "hyperparam_dropout": dropout,
        "perf_accuracy": rng.uniform(0.9, 1, rows),
        "duration_seconds": duration_s,
        "energy_total_joules": 200 * duration_s * rng.lognormal(sigma=0.02, size=rows),
    }
    path = lab.new_folder() / "runs.csv"
    pd.DataFrame(columns).to_csv(path, index=False)
    table, times_s = wattlab.read_table([path]), []
    for _ in range(3):
        start_s = time.process_time()
        wattlab.analyze(table)
        times_s.append(time.process_time() - start_s)
    return min(times_s)
