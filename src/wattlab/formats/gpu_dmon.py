"""The output of `dcgmi dmon`, which has no timestamps."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from wattlab.formats.gpu_metrics import DMON_COLUMNS
from wattlab.timeline.telemetry import Origin, Telemetry


def is_dmon_header(line: str) -> bool:
    return line.lstrip("# \t").lower().startswith("entity") and line.lstrip().startswith("#")


def read_dmon(lines: Iterable[str], node: str, step_s: float | None) -> Telemetry:
    telemetry = Telemetry("relative" if step_s else "none")
    points: dict[tuple[str, str], list[float]] = defaultdict(list)
    rows: Counter[str] = Counter()
    columns: list[str] = []
    instances = 0
    for line in lines:
        words = line.upper().split()
        if is_dmon_header(line):
            columns = line.upper().lstrip("# \t").split()[1:]
        elif not words or words[0] == "ID" or words[0].startswith("#"):
            continue
        elif words[0] in ("GPU-I", "GPU-CI"):
            instances += 1
        elif words[0] != "GPU" or len(words) < 2 or not words[1].isdecimal():
            telemetry.skipped["lines"] += 1
        else:
            t_s = rows[words[1]] * (step_s or 1)
            rows[words[1]] += 1  # a damaged row still took its turn
            if len(words) != len(columns) + 2:
                telemetry.skipped["lines"] += 1
                continue
            for column, word in zip(columns, words[2:], strict=True):
                if column in DMON_COLUMNS:
                    points[words[1], column] += (t_s, _number(word))
    for (index, column), flat in points.items():
        times_s, values = np.array(flat, dtype=float).reshape(-1, 2).T
        quantity, scale = DMON_COLUMNS[column]
        telemetry.add(Origin(node, index), quantity, times_s, values * scale)
    if instances:
        telemetry.notes.append(
            f"{instances:,} rows of MIG instances are left out: dmon does not name their boards."
        )
    return telemetry


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return np.nan
