"""Data with a known graph, and each causal engine timed on it. Run these through `Lab.call`."""

import os
import time

import numpy as np
import pandas as pd

from wattlab.analysis.causal.dibs_engine import dibs_edges
from wattlab.analysis.causal.exact import posterior

DIBS_SCALE = 0.5
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}


def generate(variables: int, graphs: int) -> list[dict]:
    """dibs-lib's own test bed: 100 rows of a linear Gaussian model on an Erdős–Rényi graph."""
    from dibs.target import make_linear_gaussian_equivalent_model as make
    from jax.random import PRNGKey

    made = (make(key=PRNGKey(s), n_vars=variables, graph_prior_str="er")[0] for s in range(graphs))
    return [{"data": problem.x.tolist(), "truth": problem.g.tolist()} for problem in made]


def read_sachs(folder: str) -> dict:
    table = pd.read_csv(f"{folder}/sachs_observational.csv")
    truth = pd.DataFrame(0, table.columns, table.columns)
    for cause, effect in pd.read_csv(f"{folder}/sachs_consensus_edges.csv").to_numpy():
        truth.loc[cause, effect] = 1
    return {"data": standardised(table.to_numpy()).tolist(), "truth": truth.to_numpy().tolist()}


def standardised(data: np.ndarray) -> np.ndarray:
    return (data - data.mean(axis=0)) / data.std(axis=0)


def time_dibs(path: str) -> dict:
    """One seed of 20 particles and 2,000 steps, timed from its first report: after compiling."""
    data, marks = _load_on_one_core(path), []
    result = dibs_edges(
        data,
        [data.shape[1]],
        scale=DIBS_SCALE,
        seeds=1,
        steps=2000,
        particles=20,
        on_progress=lambda _: marks.append(time.process_time()),
    )
    return {"cpu_s": marks[-1] - marks[0], "edges": result.edges.tolist(), "cyclic": result.cyclic}


def time_exact(paths: list[str], prior: str, scale: float, repeats: int) -> list[dict]:
    return [_time_exact(path, prior, scale, repeats) for path in paths]


def _time_exact(path: str, prior: str, scale: float, repeats: int) -> dict:
    data, times_s = _load_on_one_core(path), []
    for _ in range(repeats):
        start_s = time.process_time()
        result = posterior(data, [data.shape[1]], prior=prior, scale=scale)
        times_s.append(time.process_time() - start_s)
    return {"cpu_s": float(np.median(times_s)), "edges": result.edges.tolist()}


def _load_on_one_core(path: str) -> np.ndarray:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    return np.load(path)
