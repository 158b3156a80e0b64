"""Importing 1,200 folders of results, and how table, audit and analyze grow with a table's rows."""

import csv
import json
import math
import random
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.harness.lab import BIN, Finished, Lab, interleaved, require
from benchmarks.harness.table import Row, Target, megabytes, seconds
from tests.support.energy_folders import START, write_experiment

USES_PEERS = False
REPEATS = 3
FOLDERS = 1_200
SAMPLES = 1_667
LIMIT_S = 20
ROWS = {"tenth": 2_000, "whole": 20_000}
MODELS = 10
LIMIT_GROWTH = 12


def run(lab: Lab) -> Iterator[Row]:
    root = lab.new_folder()
    for number in range(FOLDERS):
        write_experiment(root, number, SAMPLES)
    runs = [_import(lab, root) for _ in range(REPEATS)]
    wall_s = median(run.wall_s for run in runs)
    yield Row(
        f"Import {FOLDERS:,} folders, {FOLDERS * SAMPLES:,} samples per GPU log (synthetic)",
        f"{seconds(wall_s)}, {megabytes(max(run.peak_bytes for run in runs))}",
        target=Target(f"< {LIMIT_S} s", wall_s < LIMIT_S),
    )
    tables = {name: _write_table(lab.new_folder(), rows) for name, rows in ROWS.items()}
    for command in ("table", "audit", "analyze"):
        sides = {name: partial(_cpu_s, command, path, ROWS[name]) for name, path in tables.items()}
        results = interleaved(REPEATS, **{n: partial(side, lab) for n, side in sides.items()})
        tenth_s, whole_s = (median(results[name]) for name in ROWS)
        yield Row(
            f"`{command}` CPU time, {ROWS['whole']:,} rows over {ROWS['tenth']:,} (synthetic)",
            f"{whole_s / tenth_s:.1f}× ({seconds(whole_s)}, less start-up)",
            target=Target(f"≤ {LIMIT_GROWTH}×", whole_s <= LIMIT_GROWTH * tenth_s),
        )


def _import(lab: Lab, root: Path) -> Finished:
    finished = lab.run([BIN / "wattlab", "table", root, "-o", "runs.csv"])
    with (finished.folder / "runs.csv").open(newline="") as file:
        joules = [float(row["energy_gpu_total_joules"]) for row in csv.DictReader(file)]
    require(joules == [200.0 * (SAMPLES - 1)] * FOLDERS, "the imported energies are wrong")
    return finished


def _cpu_s(command: str, path: Path, rows: int, lab: Lab) -> float:
    cpu_s, seen = lab.call(timed, command, str(path))
    require(seen == rows, f"`{command}` saw {seen} of {rows} rows")
    return cpu_s


def timed(command: str, path: str) -> tuple[float, int]:
    """The second of two calls, since imports would hide growth."""
    import contextlib
    import io
    import time

    from wattlab.cli.app import app

    options = ["-o", "runs.csv"] if command == "table" else []
    for source in (Path(path).with_name("small.csv"), path):
        started_s = time.process_time()
        with contextlib.redirect_stdout(io.StringIO()) as output:
            app([command, str(source), "--json", *options], standalone_mode=False)
    cpu_s, result = time.process_time() - started_s, json.loads(output.getvalue())
    return cpu_s, sum(m["n"] for m in result["models"]) if command == "analyze" else result["rows"]


def _write_table(folder: Path, count: int) -> Path:
    draw = random.Random(1)
    rows = []
    for number in range(count):
        epochs, parallel = draw.randint(2, 60), draw.random() < 0.5
        duration_s = 20 * epochs * math.exp(0.2 * parallel + draw.gauss(0, 0.05))
        watts = draw.gauss(200, 5)
        rows.append(
            {
                "experiment_id": f"run_{number}",
                "timestamp": (START + timedelta(hours=number)).isoformat(),
                "repository": "vision",
                "model": f"net{number % MODELS}",
                "mode": "parallel" if parallel else "solo",
                "training_success": True,
                "duration_seconds": duration_s,
                "hyperparam_epochs": epochs,
                "hyperparam_learning_rate": 10 ** draw.uniform(-4, -1),
                "perf_accuracy": draw.uniform(0.8, 0.9),
                "energy_cpu_pkg_joules": duration_s * draw.gauss(30, 1),
                "energy_gpu_avg_watts": watts,
                "energy_gpu_total_joules": duration_s * watts,
            }
        )
    for name, part in (("small.csv", rows[:300]), ("table.csv", rows)):
        with (folder / name).open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0].keys())
            writer.writeheader()
            writer.writerows(part)
    return folder / "table.csv"
