"""Which rows can go into a fit, and which of them may share one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from wattlab.schema.table import ENERGIES, ENERGY_PARTS, ModelInfo

# Energy is never extrapolated over a gap, so a run with less coverage would look too cheap.
MIN_COVERAGE = 0.95

_PARTS = {"cpu": "energy_cpu_total", "gpu": "energy_gpu_total"}
_BASIS_COLUMNS = [
    "mode",
    "background",
    "host",
    "watts_per_thread",
    "energy_total_missing",
    *(f"{name}_{label}" for name in ENERGIES for label in ("method", "scope")),
]


@dataclass(frozen=True)
class LeftOut:
    repository: str
    model: str
    reason: str
    """`failed`, `timed_out`, `interrupted`, `no_energy`, `low_coverage` or `no_parameter`."""
    runs: tuple[str, ...]
    """An experiment id for each row."""


@dataclass(frozen=True)
class Basis:
    """How the energy of a fit's runs was obtained. Runs that differ in it never share a fit."""

    mode: str
    host: str | None
    method: str
    scope: str | None
    parts: dict[str, str]
    """The method of `cpu` and of `gpu`, where they have a value."""
    missing: str | None
    watts_per_thread: float | None


def select(rows: pd.DataFrame, model: ModelInfo) -> tuple[pd.DataFrame, list[LeftOut]]:
    """The usable rows of one model, and all the others, each under its first fault."""
    joules = rows["energy_total_joules"]
    coverage = rows[[f"{name}_coverage" for name in ENERGY_PARTS]]
    parameters = rows[[p.column for p in model.parameters if not p.seed]]
    faults = {
        "timed_out": rows["status"] == "timed_out",
        "interrupted": rows["status"] == "interrupted",
        "failed": ~rows["training_success"],
        "no_energy": ~((joules > 0) & np.isfinite(joules)),
        "low_coverage": (coverage < MIN_COVERAGE).any(axis=1),
        "bad_background": rows["background_status"].isin(["crashed", "idle"]),
        "no_parameter": parameters.isna().any(axis=1),
    }
    usable = pd.Series(True, index=rows.index)
    left_out = []
    for reason, faulty in faults.items():
        if runs := tuple(rows["experiment_id"][usable & faulty]):
            left_out.append(LeftOut(model.repository, model.model, reason, runs))
        usable &= ~faulty
    return rows[usable], left_out


def strata(rows: pd.DataFrame) -> Iterator[tuple[Basis, pd.DataFrame]]:
    for _, group in rows.groupby(_BASIS_COLUMNS, dropna=False, sort=False):
        first: dict[Any, Any] = group.iloc[0].dropna().to_dict()
        methods = {part: first.get(f"{name}_method") for part, name in _PARTS.items()}
        basis = Basis(
            mode=first["mode"],
            host=first.get("host"),
            method=first["energy_total_method"],
            scope=first.get("energy_total_scope"),
            parts={part: m for part, m in methods.items() if m and m != "unavailable"},
            missing=first.get("energy_total_missing"),
            watts_per_thread=first.get("watts_per_thread"),
        )
        yield basis, group
