"""Any reader's rows as a whole run table: every column, the defaults, and each run's identity."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from wattlab.formats.table_energy import with_energies
from wattlab.formats.table_layouts import column, either
from wattlab.formats.table_models import describe
from wattlab.schema.fields import is_number
from wattlab.schema.table import (
    ENERGY_COLUMNS,
    METRIC_PREFIX,
    PARALLEL_COLUMNS,
    PARAMETER_DTYPES,
    PARAMETER_PREFIX,
    RUN_COLUMNS,
    ModelInfo,
    Note,
    RunTable,
)

# Starts a `config_id` that was worked out from a table, and so follows the table's values.
_DERIVED = "t"


def complete_table(
    rows: pd.DataFrame, declared: Sequence[ModelInfo] = (), notes: Iterable[Note] = ()
) -> RunTable:
    """`rows` has `repository`, `model` and any other columns. Their order and number are kept.

    Completing a complete table changes nothing. Of two declarations of a model, the last holds.
    """
    frame = with_energies(rows.reset_index(drop=True))
    success = column(frame, "training_success").astype("boolean").fillna(False).astype(bool)
    frame["training_success"] = success
    frame["status"] = either(
        column(frame, "status"), success.map({True: "completed", False: "failed"})
    )
    frame["mode"] = either(column(frame, "mode"), "solo")
    frame["assumed"] = column(frame, "assumed").astype(object)
    _identify(frame)
    known = {(model.repository, model.model): model for model in declared}
    groups = frame.groupby(["repository", "model"], sort=False)
    models = tuple(describe(group, known.get(key)) for key, group in groups)  # type: ignore[arg-type]
    places = [group.index for _, group in groups]
    _fill_defaults(frame, list(zip(models, places, strict=True)))
    given = column(frame, "config_id").tolist()
    for model, index in zip(models, places, strict=True):
        names = sorted(parameter.column for parameter in model.parameters)
        cells = _plain(frame.loc[index, names])
        for place, values in zip(index, cells, strict=True):
            if not isinstance(old := given[place], str) or old.startswith(_DERIVED):
                pairs = [
                    (n, float(v) if is_number(v) else v) for n, v in zip(names, values, strict=True)
                ]
                given[place] = _DERIVED + _digest(model.repository, model.model, pairs)
    frame["config_id"] = pd.Series(given, dtype=object)
    return RunTable(_arranged(frame, models), models, tuple(notes))


def _plain(frame: pd.DataFrame) -> Any:
    return frame.astype(object).where(frame.notna(), None).to_numpy()


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _identify(frame: pd.DataFrame) -> None:
    """A time with fractions of a second identifies a model's run; a coarser one needs more."""
    names = ("run_id", "duplicate_of", "repository", "model", "timestamp")
    more = ["experiment_id", "mode", "duration_seconds", "energy_total_joules"]
    more += sorted(name for name in frame.columns if name.startswith(PARAMETER_PREFIX))
    cells = _plain(frame.reindex(columns=[*names, *more]))
    seen: Counter[str] = Counter()
    ids, repeats = [], []
    for own, repeat, repository, model, time, *rest in cells:
        exact = time and "." in time
        key = own or _digest(repository, model, time, None if exact else rest)
        unique = key
        while seen[unique]:
            seen[key] += 1
            unique = f"{key}~{seen[key]}"
        seen[unique] += 1
        ids.append(unique)
        # Equal rows with neither a time nor an id may well be real repeats.
        repeats.append(repeat or (key if unique != key and (own or time or rest[0]) else None))
    frame["run_id"] = pd.Series(ids, dtype=object)
    frame["duplicate_of"] = pd.Series(repeats, dtype=object)
    frame["experiment_id"] = either(column(frame, "experiment_id"), frame["run_id"])


def _fill_defaults(frame: pd.DataFrame, models: list[tuple[ModelInfo, "pd.Index[Any]"]]) -> None:
    """What was assumed before is assumed afresh, so that better defaults replace worse ones."""
    assumed = [text.split(";") if isinstance(text, str) else [] for text in frame["assumed"]]
    columns: dict[str, list[Any]] = {}
    types: dict[str, set[str]] = {}
    for model, index in models:
        for parameter in model.parameters:
            if parameter.column not in columns:
                given = column(frame, parameter.column)
                columns[parameter.column] = given.astype(object).where(given.notna(), None).tolist()
            types.setdefault(parameter.column, set()).add(PARAMETER_DTYPES[parameter.type])
            values = columns[parameter.column]
            for place in index if parameter.default is not None else ():
                if values[place] is None and parameter.name not in assumed[place]:
                    assumed[place].append(parameter.name)
                if parameter.name in assumed[place]:
                    values[place] = parameter.default
    for name, values in columns.items():
        wanted = types[name].pop() if len(types[name]) == 1 else "object"
        frame[name] = _typed(pd.Series(values, dtype=object), wanted)
    frame["assumed"] = pd.Series([";".join(names) or None for names in assumed], dtype=object)


def _typed(values: "pd.Series[Any]", dtype: str) -> "pd.Series[Any]":
    if dtype == "object":
        return values.astype(object).where(values.notna(), None)
    try:
        return values.astype(pd.api.types.pandas_dtype(dtype))
    except (TypeError, ValueError, OverflowError):  # such as 2.5 epochs
        return _typed(values, "float64" if dtype == "Int64" else "object")


def _arranged(frame: pd.DataFrame, models: Sequence[ModelInfo]) -> pd.DataFrame:
    parameters = [name for name in frame.columns if name.startswith(PARAMETER_PREFIX)]
    metrics = [name for name in frame.columns if name.startswith(METRIC_PREFIX)]
    metrics += [metric.column for model in models for metric in model.metrics]
    fixed = RUN_COLUMNS | dict.fromkeys(metrics, "float64") | ENERGY_COLUMNS | PARALLEL_COLUMNS
    columns = {}
    for name in dict.fromkeys([*RUN_COLUMNS, *parameters, *fixed, *frame.columns]):
        dtype = fixed.get(name) or str(frame[name].dtype)
        columns[name] = _typed(column(frame, name, dtype), "object" if dtype == "str" else dtype)
    return pd.DataFrame(columns)
