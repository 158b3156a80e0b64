"""What each parameter does to a model's energy."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from wattlab.analysis.regression import CONFIDENCE, Coefficient, fit, holm
from wattlab.analysis.selection import Basis, LeftOut, select, strata
from wattlab.analysis.terms import Coding, Regressor, regressors
from wattlab.schema.fields import value_text
from wattlab.schema.table import ModelInfo, RunTable

OUTCOME = "energy_total_joules"
# Configurations beyond one for each coefficient, which are what the noise is judged from.
SPARE_CONFIGURATIONS = 2
_OBSTACLES = {
    "confounded": "it changed only in step with other parameters; raise `runs`",
    "one_cluster": "it rests on one configuration, so its error is unknown; raise `runs`",
}


@dataclass(frozen=True)
class Term:
    """The change in log energy per `unit`, with the other parameters held fixed."""

    term: str
    unit: str
    estimate: float
    low: float
    high: float
    p_adjusted: float
    """By Holm's method, over the terms of this fit. The interval is not adjusted."""
    standard_error: float
    degrees_of_freedom: float
    coding: Coding


@dataclass(frozen=True)
class NotEstimated:
    term: str
    reason: str


@dataclass(frozen=True)
class ModelEffects:
    repository: str
    model: str
    n: int
    configurations: int
    basis: Basis
    seeds: tuple[str, ...]
    """Parameters that count as noise, and so have no term."""
    terms: tuple[Term, ...] = ()
    not_estimated: tuple[NotEstimated, ...] = ()
    r_squared: float | None = None


@dataclass(frozen=True)
class Effects:
    outcome: str
    transform: str
    confidence: float
    covariance: str
    rows: int
    """Each row of the table is in exactly one entry of `models` or of `left_out`."""
    models: tuple[ModelEffects, ...]
    left_out: tuple[LeftOut, ...]


def estimate_effects(table: RunTable) -> Effects:
    """Regress log energy on the parameters: a fit per model and way of obtaining the energy."""
    frame = table.frame
    fits: list[ModelEffects] = []
    left_out: list[LeftOut] = []
    for model in table.models:
        own = (frame["repository"] == model.repository) & (frame["model"] == model.model)
        usable, unusable = select(frame[own], model)
        left_out += unusable
        fits += [_fit_model(model, basis, rows) for basis, rows in strata(usable)]
    return Effects(OUTCOME, "log", CONFIDENCE, "cr2", len(frame), tuple(fits), tuple(left_out))


def _fit_model(model: ModelInfo, basis: Basis, rows: pd.DataFrame) -> ModelEffects:
    clusters, configurations = pd.factorize(rows["config_id"])
    seeds = tuple(parameter.name for parameter in model.parameters if parameter.seed)
    result = ModelEffects(
        model.repository, model.model, len(rows), len(configurations), basis, seeds
    )
    columns, skipped = _columns(model, rows)
    y = np.log(rows[OUTCOME].to_numpy(dtype=float))
    needed = len(columns) + 1 + SPARE_CONFIGURATIONS
    obstacle = None
    if len(configurations) < needed:
        obstacle = f"it takes at least {needed} usable configurations; raise `runs`"
    elif y.min() == y.max():
        obstacle = "every run has exactly the same energy; check the sensor with `wattlab doctor`"
    if obstacle:
        skipped += [NotEstimated(column.term, obstacle) for column in columns]
    if obstacle or not columns:
        return replace(result, not_estimated=tuple(skipped))

    fitted = fit(np.column_stack([column.values for column in columns]), y, clusters)
    estimated = []
    for column, found in zip(columns, fitted.coefficients, strict=True):
        if isinstance(found, Coefficient):
            estimated.append((column, found))
        else:
            skipped.append(NotEstimated(column.term, _OBSTACLES[found]))
    adjusted = holm([found.p for _, found in estimated])
    terms = tuple(_term(*pair, p) for pair, p in zip(estimated, adjusted, strict=True))
    return replace(result, terms=terms, not_estimated=tuple(skipped), r_squared=fitted.r_squared)


def _columns(model: ModelInfo, rows: pd.DataFrame) -> tuple[list[Regressor], list[NotEstimated]]:
    columns, skipped = [], []
    for parameter in (parameter for parameter in model.parameters if not parameter.seed):
        own = regressors(parameter, rows[parameter.column])
        columns += own
        if not own:
            skipped.append(NotEstimated(parameter.name, "it has one value in all usable runs"))
        elif own[0].coding.kind == "contrast":
            seen = {own[0].coding.baseline, *(column.coding.level for column in own)}
            skipped += [
                NotEstimated(f"{parameter.name}={text}", "no usable run has this value")
                for text in map(value_text, parameter.values or ())
                if text not in seen
            ]
    return columns, skipped


def _term(column: Regressor, found: Coefficient, p_adjusted: float) -> Term:
    return Term(
        term=column.term,
        unit=column.unit,
        estimate=found.estimate,
        low=found.low,
        high=found.high,
        p_adjusted=p_adjusted,
        standard_error=found.standard_error,
        degrees_of_freedom=found.degrees_of_freedom,
        coding=column.coding,
    )
