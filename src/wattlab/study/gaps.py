"""The further runs that would tell the most, given those that a table has."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import qmc

from wattlab.analysis.audit.base import by_model, prepare
from wattlab.analysis.audit.findings import unspoilt
from wattlab.analysis.audit.result import Audit
from wattlab.analysis.audit.support import support
from wattlab.analysis.terms import regressors
from wattlab.schema.fields import Value, is_number
from wattlab.schema.parameter import Parameter
from wattlab.schema.study import Model
from wattlab.schema.table import PARAMETER_PREFIX, ModelInfo, ParameterInfo, RunTable
from wattlab.study.design_values import value_at
from wattlab.timeline.series import Floats

_MOST_RUNS = 200
_MOST_IN_ALL = 1000
_CANDIDATES = 512
_MOST_CROSSED = 12


@dataclass(frozen=True)
class Gap:
    model: ModelInfo
    mode: str
    parameters: dict[str, Parameter]
    configurations: tuple[dict[str, Value], ...]
    needed: int
    """May be more than are listed."""


def find_gaps(
    table: RunTable, found: Audit, known: Mapping[tuple[str, str], Model]
) -> Iterator[Gap]:
    rows = prepare(table)
    sound = unspoilt(rows[rows["_lost"] == ""], found.findings)
    strata = len(rows[["repository", "model", "mode"]].drop_duplicates())
    most = min(_MOST_RUNS, max(1, _MOST_IN_ALL // max(strata, 1)))
    lonely = {run for f in found.findings if f.kind == "one_at_a_time" for run in f.run_ids}
    for model, everything in by_model(rows, table.models):
        described = known.get((model.repository, model.model))
        parameters = described.parameters if described else _observed(model, everything)
        for mode, own in everything.groupby("mode"):
            own = own[own.index.isin(sound.index)]
            needed = support(model, str(mode), own).more_runs
            if own["run_id"].isin(lonely).any():  # two runs for each interaction
                count = sum(not p.seed for p in model.parameters)
                needed = max(needed, count * (count - 1))
            if needed:
                chosen = _choose(model, parameters, own, min(needed, most))
                yield Gap(model, str(mode), parameters, chosen, needed)


def _observed(model: ModelInfo, rows: pd.DataFrame) -> dict[str, Parameter]:
    """Ranges as far as they are known or were seen. The flags are a guess."""
    parameters = {}
    for p in model.parameters:
        seen = rows[p.column].dropna().drop_duplicates().tolist()
        fields: dict[str, object] = {}
        if p.type == "choice":
            fields = {"values": p.values or seen}
        elif p.type != "bool" and seen:
            ends = p.range or (min(seen), max(seen))
            fields = {"range": [int(end) if p.type == "int" else float(end) for end in ends]}
        flag = "--" + "-".join(p.name.split())
        try:
            parameters[p.name] = Parameter.model_validate(
                {"type": p.type, "scale": p.scale, "default": p.default, "flag": flag} | fields
            )
        except ValueError:
            continue  # one value was seen, and no range is known
    return parameters


def _choose(
    model: ModelInfo, parameters: dict[str, Parameter], rows: pd.DataFrame, count: int
) -> tuple[dict[str, Value], ...]:
    """Each next run is the candidate whose energy is least certain (sequential D-optimality)."""
    if not parameters:
        return tuple({} for _ in range(count))
    # Seeded by the number of runs, so that a second round does not propose the first again.
    points = qmc.Sobol(len(parameters), seed=len(rows)).random(_CANDIDATES)
    candidates = [
        {
            name: value_at(p, float(at))
            for (name, p), at in zip(parameters.items(), point, strict=True)
        }
        for point in points
    ]
    seeds = {p.name for p in model.parameters if p.seed}
    names = [name for name in parameters if name not in seeds]
    earlier = rows.reindex(columns=[PARAMETER_PREFIX + name for name in names]).dropna()
    columns = []
    for name in names:
        p = parameters[name]
        values = [*(c[name] for c in candidates), *earlier[PARAMETER_PREFIX + name].tolist()]
        kind = p.type if all(map(is_number, values)) or p.type == "bool" else "choice"
        info = ParameterInfo(name, kind, p.scale, p.default, False, p.range, p.values)
        columns += [c.values for c in regressors(info, pd.Series(values, dtype=object))]
    x = _with_interactions(columns, _CANDIDATES + len(earlier))
    new, old = x[:_CANDIDATES], x[_CANDIDATES:]
    covariance = np.linalg.inv(old.T @ old + 1e-3 * np.eye(x.shape[1]))
    chosen: list[int] = []
    for _ in range(count):
        variance = ((new @ covariance) * new).sum(axis=1)
        variance[chosen] = -1
        chosen.append(best := int(variance.argmax()))
        gain = covariance @ new[best]
        covariance -= np.outer(gain, gain) / (1 + variance[best])
    return tuple(candidates[index] for index in chosen)


def _with_interactions(columns: list[Floats], rows: int) -> Floats:
    scaled = [(column - column.mean()) / column.std() for column in columns]
    crossed = scaled if len(scaled) <= _MOST_CROSSED else []
    products = [a * b for index, a in enumerate(crossed) for b in crossed[:index]]
    return np.column_stack([np.ones(rows), *scaled, *products])
