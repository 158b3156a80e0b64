"""What each parameter does to an outcome: which runs go into which fit."""

from collections.abc import Collection

import pandas as pd

from wattlab.analysis.design_matrix import column_of, recorded
from wattlab.analysis.formula import Formula
from wattlab.analysis.model_fit import fit_models
from wattlab.analysis.question import Question
from wattlab.analysis.results import ModelEffects
from wattlab.analysis.selection import LeftOut, select, strata
from wattlab.schema.table import ModelInfo, RunTable

Usable = list[tuple[ModelInfo, pd.DataFrame]]


def input_columns(model: ModelInfo, rows: pd.DataFrame, formula: Formula | None) -> list[str]:
    """The columns that a run needs a value in. One that no run has costs its term instead."""
    if formula is None:
        return [parameter.column for parameter in recorded(model, rows)]
    named = {column_of(f.name, model, rows) for product in formula.products for f in product}
    return sorted(c for c in named if c and c != "background" and rows[c].notna().any())


def usable_runs(
    table: RunTable, question: Question, excluded: Collection[str] = ()
) -> tuple[Usable, list[LeftOut]]:
    frame, usable, left_out = table.frame, [], []
    places = frame.groupby(["repository", "model"]).indices
    for model in table.models:
        if (own := places.get((model.repository, model.model))) is None:
            continue
        rows = frame.iloc[own]
        needed = input_columns(model, rows[rows["training_success"]], question.formula)
        rows, unusable = select(rows, model, question.outcome, needed, excluded)
        left_out += unusable
        usable += [(model, rows)] if len(rows) else []
    return usable, left_out


def estimate_effects(usable: Usable, question: Question) -> list[ModelEffects]:
    """A fit for each group of models, and each way in which their energy was obtained."""
    depth = ("all", "repository", "model").index(question.by)
    groups: dict[tuple[str, ...], Usable] = {}
    for model, rows in usable:
        groups.setdefault((model.repository, model.model)[:depth], []).append((model, rows))
    outcome, formula, fits = question.outcome, question.formula, []
    for group in groups.values():
        for basis, rows in strata(pd.concat([rows for _, rows in group]), outcome, apart=()):
            present = set(zip(rows["repository"].tolist(), rows["model"].tolist(), strict=True))
            models = [model for model, _ in group if (model.repository, model.model) in present]
            fits.append(fit_models(models, rows, basis, outcome, formula, question.covariance))
    return fits
