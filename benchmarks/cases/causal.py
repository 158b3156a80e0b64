"""Exact edge probabilities against DiBS, under one score. DiBS takes half an hour."""

import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

import numpy as np
from scipy.stats import mannwhitneyu

from benchmarks.harness import causal_sides as sides
from benchmarks.harness.lab import ROOT, BenchmarkError, Lab, require
from benchmarks.harness.table import Row, Target, compare, seconds
from wattlab.analysis.causal.exact import SCALE

USES_PEERS = True
GRAPHS = 10
BUDGET_VARIABLE, BUDGET_MINUTES = "BENCH_DIBS_MINUTES", 30


@dataclass(frozen=True)
class Size:
    name: str
    prior: str
    repeats: int
    times: int | None = None
    auroc: float | None = None


@dataclass(frozen=True)
class Problem:
    path: str
    truth: np.ndarray


SMALL = Size("12 variables", "structure-modular", repeats=5, times=1000)
LARGE = Size("20 variables", "order-modular", repeats=1, times=100, auroc=0.97)
SACHS = Size("Sachs", "structure-modular", repeats=5)


def run(lab: Lab) -> Iterator[Row]:
    budget_s = _budget_s()
    made = {
        SMALL: lab.call(sides.generate, 12, GRAPHS, env=sides.ONE_THREAD),
        LARGE: lab.call(sides.generate, 20, GRAPHS, env=sides.ONE_THREAD),
    }
    outside = Path(os.environ.get("WATTLAB_TEST_DATA", ROOT.parent / "shared" / "data")) / "causal"
    if outside.is_dir():
        made[SACHS] = [sides.read_sachs(str(outside))]
    else:
        yield Row("Causal, Sachs", "not run: set WATTLAB_TEST_DATA")
    problems = {
        size: [Problem(_saved(lab, one["data"]), np.array(one["truth"])) for one in several]
        for size, several in made.items()
    }
    peer = _dibs_within(lab, problems, budget_s)
    for size, several in problems.items():
        yield from _rows(lab, size, several, peer[size])


def _budget_s() -> float:
    try:
        return 60 * float(os.environ.get(BUDGET_VARIABLE, BUDGET_MINUTES))
    except ValueError as error:
        raise BenchmarkError(f"{BUDGET_VARIABLE} must be a number of minutes") from error


def _dibs_within(
    lab: Lab, problems: dict[Size, list[Problem]], budget_s: float
) -> dict[Size, list[dict]]:
    """The sizes take turns. No run starts once the budget is spent, and none is cut short."""
    results: dict[Size, list[dict]] = {size: [] for size in problems}
    end_s = time.monotonic() + budget_s
    for number in range(GRAPHS):
        for size, several in problems.items():
            if number < len(several) and time.monotonic() < end_s:
                print(f"  DiBS on {size.name}, graph {number + 1}", file=sys.stderr)
                path = several[number].path
                results[size].append(lab.call(sides.time_dibs, path, env=sides.ONE_THREAD))
    return results


def _rows(lab: Lab, size: Size, problems: list[Problem], peer: list[dict]) -> Iterator[Row]:
    def exact(paths: list[str], scale: float, repeats: int) -> list[dict]:
        return lab.call(sides.time_exact, paths, size.prior, scale, repeats, env=sides.ONE_THREAD)

    ours = exact([problem.path for problem in problems], sides.DIBS_SCALE, size.repeats)
    areas = _aurocs(problems, ours)
    require(mean(areas) > 0.5, f"the exact engine is no better than chance on {size.name}")
    what, ours_s = f"Causal, {size.name}, {size.prior}", mean(one["cpu_s"] for one in ours)
    target = Target(f"≥ {size.auroc}", mean(areas) >= size.auroc) if size.auroc else None
    if peer:
        name, peer_s = f"DiBS (n = {len(peer)})", mean(one["cpu_s"] for one in peer)
        yield compare(f"{what}: CPU time", ours_s, name, peer_s, size.times)
        cyclic = sum(one["cyclic"] for one in peer)
        theirs = f"DiBS {_described(_aurocs(problems, peer))}; {cyclic} cyclic particles"
        yield Row("AUROC on DiBS's graphs", _described(areas[: len(peer)]), theirs)
    else:
        yield Row(f"{what}: CPU time", seconds(ours_s), f"DiBS not run within {BUDGET_VARIABLE}")
    yield Row(f"AUROC on every graph (n = {len(areas)})", _described(areas), target=target)

    # Generated variables grow in variance down the graph, which gives their order away.
    paths = [_saved(lab, sides.standardised(np.load(problem.path))) for problem in problems]
    usual = _aurocs(problems, exact(paths, SCALE, 1))
    yield Row(f"The same, standardised and with a scale of {SCALE}", _described(usual))


def _saved(lab: Lab, data: list | np.ndarray) -> str:
    path = lab.new_folder() / "data.npy"
    np.save(path, data)
    return str(path)


def _aurocs(problems: list[Problem], results: list[dict]) -> list[float]:
    """Over ordered pairs of different variables, so a reversed edge counts as wrong."""
    areas = []
    for problem, result in zip(problems, results, strict=False):
        edges, true = np.array(result["edges"]), problem.truth == 1
        present, absent = edges[true], edges[~true & ~np.eye(len(true), dtype=bool)]
        areas.append(float(mannwhitneyu(present, absent).statistic) / present.size / absent.size)
    return areas


def _described(areas: list[float]) -> str:
    extremes = f" ({min(areas):.2f} to {max(areas):.2f})" if len(areas) > 1 else ""
    return f"{mean(areas):.3f}{extremes}"
