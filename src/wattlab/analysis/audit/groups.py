"""A group's way from rows to usable runs, and the state of its columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from wattlab.analysis.audit.base import CAUSES, by_model
from wattlab.analysis.audit.settings import at_default, is_assumed
from wattlab.analysis.audit.support import Support, support
from wattlab.schema.table import ENERGY_COLUMNS, ModelInfo

_MEASURES = [c for c in ENERGY_COLUMNS if c.endswith(("_joules", "_watts", "_celsius", "_percent"))]


@dataclass(frozen=True)
class Stage:
    stage: str
    """The cause of loss that it removes: `duplicate`, `failed` or `no_energy`."""
    rows: int
    """Those that are left after it."""
    lost: int
    loss_rate: float
    """Of the rows that reached it."""


@dataclass(frozen=True)
class Group:
    by: dict[str, str | None]
    repository: str | None
    """`None` where the group has several; so too `model` and `mode`."""
    model: str | None
    mode: str | None
    rows: int
    usable: int
    sound: int
    """Usable runs whose energy no finding invalidates."""
    loss_rate: float
    funnel: tuple[Stage, ...]
    constant: dict[str, str]
    """Columns with one value in all usable runs. A parameter that no model has is not listed."""
    missing: dict[str, int]
    """Usable runs without a value, in columns that their model has."""
    default_share: dict[str, float]
    assumed_share: dict[str, float]
    support: tuple[Support, ...]
    more_runs: int
    more_runs_for_target: int


def describe_group(
    rows: pd.DataFrame, by: Sequence[str], models: Sequence[ModelInfo], target: int
) -> Group:
    usable = rows[rows["_lost"] == ""]
    funnel, left = [], len(rows)
    for cause in CAUSES:
        lost = int((rows["_lost"] == cause).sum())
        funnel.append(Stage(cause, left - lost, lost, lost / left if left else 0.0))
        left -= lost
    cells = {c: [usable[c]] for c in ("duration_seconds", *_MEASURES) if rows[c].notna().any()}
    defaults: dict[str, list[pd.Series]] = {}
    assumed: dict[str, list[pd.Series]] = {}
    for model, own in by_model(usable, models):
        for column in (*(p.column for p in model.parameters), *(m.column for m in model.metrics)):
            if column in own:
                cells.setdefault(column, []).append(own[column])
        for p in (p for p in model.parameters if p.default is not None and p.column in own):
            defaults.setdefault(p.column, []).append(at_default(p, own[p.column]))
            assumed.setdefault(p.column, []).append(is_assumed(p, own))
    values = {c: pd.concat([part.dropna() for part in parts]) for c, parts in cells.items()}
    missing = {c: sum(map(len, parts)) - len(values[c]) for c, parts in cells.items()}
    supports = tuple(
        support(model, str(own["mode"].iloc[0]), own[own["_sound"]])
        for model, own in by_model(rows, models, "mode")
    )
    return Group(
        by={column: _only(rows[column]) for column in by},
        repository=_only(rows["repository"]),
        model=_only(rows["model"]),
        mode=_only(rows["mode"]),
        rows=len(rows),
        usable=len(usable),
        sound=int(rows["_sound"].sum()),
        loss_rate=1 - len(usable) / len(rows),
        funnel=tuple(funnel),
        constant={c: str(v.iloc[0]) for c, v in values.items() if len(v) > 1 and v.nunique() == 1},
        missing={column: count for column, count in missing.items() if count},
        default_share={c: float(pd.concat(parts).mean()) for c, parts in defaults.items()},
        assumed_share={c: float(pd.concat(parts).mean()) for c, parts in assumed.items()},
        support=supports,
        more_runs=sum(found.more_runs for found in supports),
        more_runs_for_target=max(0, target - len(usable)),
    )


def _only(values: pd.Series) -> str | None:
    return str(values.iloc[0]) if values.nunique(dropna=False) == values.nunique() == 1 else None
