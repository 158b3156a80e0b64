"""What is known about each model of a table: as declared, or else as its rows show."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from wattlab.schema.fields import is_number
from wattlab.schema.study import named_as_loss, named_as_seed
from wattlab.schema.table import (
    METRIC_PREFIX,
    PARAMETER_PREFIX,
    MetricInfo,
    ModelInfo,
    ParameterInfo,
)

# Positive values that span this factor were most likely drawn on a log scale.
LOG_SPAN = 30

_RATE = re.compile(r"(.*[._-])?(lr|learning_rate)", re.IGNORECASE)
_HIGHER = re.compile(r"accuracy|(\b|_)(acc|f1|auc|map|bleu|precision|recall|rank\d+)(\b|_)", re.I)


def describe(rows: pd.DataFrame, declared: ModelInfo | None) -> ModelInfo:
    """`rows` are one model's. A declared model gains only the metrics that it did not list."""
    model = declared or ModelInfo(
        rows["repository"].iloc[0], rows["model"].iloc[0], tuple(_parameters(rows))
    )
    listed = {metric.name for metric in model.metrics}
    found = tuple(
        MetricInfo(n, "lower" if named_as_loss(n) else "higher" if _HIGHER.search(n) else None)
        for n, _ in filled(rows, METRIC_PREFIX)
        if n not in listed
    )
    return replace(model, metrics=model.metrics + found)


def filled(rows: pd.DataFrame, prefix: str) -> Iterator[tuple[str, "pd.Series[Any]"]]:
    """The name and values of each column with `prefix` that has any."""
    for name in rows.columns:
        if name.startswith(prefix) and len(values := rows[name].dropna()):
            yield name.removeprefix(prefix), values


def _parameters(rows: pd.DataFrame) -> Iterator[ParameterInfo]:
    assumed = [str(names).split(";") for names in rows["assumed"]]
    for name, cells in filled(rows, PARAMETER_PREFIX):
        values = cells.drop_duplicates().tolist()
        marked = rows[PARAMETER_PREFIX + name][[name in names for names in assumed]].dropna()
        default = marked.tolist()[0] if marked.nunique() == 1 else None
        info = ParameterInfo(name, "choice", default=default, seed=named_as_seed(name))
        if all(isinstance(value, bool) for value in values):
            yield replace(info, type="bool")
        elif all(is_number(value) and math.isfinite(value) for value in values):
            low, high = min(values), max(values)
            log = low > 0 and not info.seed and (high >= LOG_SPAN * low or _RATE.fullmatch(name))
            yield replace(
                info,
                type="int" if all(isinstance(value, int) for value in values) else "float",
                scale="log" if log else "linear",
                range=(low, high) if low < high else None,
            )
        else:
            yield replace(info, values=tuple(v for v in values if v not in (math.inf, -math.inf)))
