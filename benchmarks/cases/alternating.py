"""The energy of steps shorter than the counter's tick: 30 ms at 400 W, then 47 ms at 100 W."""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from statistics import median

from benchmarks.harness.lab import Lab, require
from benchmarks.harness.table import SIMULATED, Row, Target
from tests.support.gpu import Wave

USES_PEERS = True
REPEATS = 3
WAVE = Wave(period_s=0.077, high_s=0.030, low_w=100.0, high_w=400.0)
CYCLES = 130
SPIN_S = 0.001
KINDS = ("high", "low")
ROWS = (("high", "400 W steps", 0.05), ("low", "100 W steps", 0.05), ("total", "both", 0.005))


def run(lab: Lab) -> Iterator[Row]:
    env = lab.gpus(wave=WAVE)
    # The wave is a function of the clock, so the three sides can watch it at the same time.
    sides = ((wattlab_errors,), (zeus_errors, False), (zeus_errors, True))
    with ThreadPoolExecutor(len(sides)) as pool:
        rounds = [list(pool.map(lambda s: lab.call(*s, env=env), sides)) for _ in range(REPEATS)]
    ours, zeus, approximate = zip(*rounds, strict=True)

    for key, label, limit in ROWS:
        worst = max((errors[key] for errors in ours), key=abs)
        plain, approx = (median(errors[key] for errors in side) for side in (zeus, approximate))
        yield Row(
            f"Energy error, {label} ({SIMULATED})",
            f"{median(errors[key] for errors in ours):+.2%}, worst {worst:+.2%}",
            f"Zeus {plain:+.2%}, approximating {approx:+.0%}",
            target=Target(f"within {limit:.1%}", abs(worst) <= limit),
        )


def wattlab_errors() -> dict[str, float]:
    import wattlab

    with wattlab.measure("run") as run:
        true_j = _follow_wave(wattlab.span)
    spans = run.summary.spans
    require(all(spans[kind].count == CYCLES for kind in KINDS), "spans are missing")
    return _errors({kind: spans[kind].energy.gpu.joules for kind in KINDS}, true_j)


def zeus_errors(approximate: bool) -> dict[str, float]:
    from zeus.monitor import ZeusMonitor

    monitor = ZeusMonitor(approx_instant_energy=approximate)
    require(len(monitor.gpu_indices) == 1, "Zeus did not find the GPU")
    found_j = dict.fromkeys(KINDS, 0.0)

    @contextmanager
    def window(kind: str) -> Iterator[None]:
        monitor.begin_window(kind, sync_execution=False)
        yield
        found_j[kind] += monitor.end_window(kind, sync_execution=False).total_energy

    return _errors(found_j, _follow_wave(window))


def _follow_wave(mark: Callable[[str], AbstractContextManager]) -> dict[str, float]:
    """Mark each half of each cycle. The truth is the wave's energy over the marks' real times."""
    edges_s: dict[str, list[tuple[float, float]]] = {kind: [] for kind in KINDS}
    first = math.ceil(time.monotonic() / WAVE.period_s) + 1
    _wait_until(first * WAVE.period_s)
    for cycle in range(first, first + CYCLES):
        for kind, until_s in zip(KINDS, (WAVE.high_s, WAVE.period_s), strict=True):
            with mark(kind):
                start_s = time.monotonic()
                _wait_until(cycle * WAVE.period_s + until_s)
                edges_s[kind].append((start_s, time.monotonic()))
    # Only now, because time spent on this inside a mark would be missing from the truth.
    return {kind: sum(float(WAVE.between_j(*pair)) for pair in edges_s[kind]) for kind in KINDS}


def _wait_until(t_s: float) -> None:
    time.sleep(max(t_s - time.monotonic() - SPIN_S, 0))
    while time.monotonic() < t_s:
        pass


def _errors(found_j: dict[str, float], true_j: dict[str, float]) -> dict[str, float]:
    total = sum(found_j.values()) / sum(true_j.values()) - 1
    return {kind: found_j[kind] / true_j[kind] - 1 for kind in KINDS} | {"total": total}
