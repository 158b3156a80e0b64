"""One stratum's columns, on their way from a table to the engine."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from wattlab.analysis.causal.results import Definition, SetAside, SettingEffect
from wattlab.analysis.selection import Basis
from wattlab.timeline.series import Floats

ROOT = 0
MIN_ROWS = 10
# With fewer rows than this for each variable, the prior decides much of the graph.
AMPLE_ROWS = 5


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    tier: int
    values: Floats
    logged: bool = False

    @property
    def transformed(self) -> Floats:
        return np.log(self.values) if self.logged else self.values


@dataclass(eq=False)
class Prepared:
    name: str
    runs: tuple[str, ...]
    variables: list[Variable]
    """In the order of their tiers."""
    set_aside: list[SetAside]
    basis: Basis | None = None
    definitions: list[Definition] = field(default_factory=list)
    effects: list[SettingEffect] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return [variable.name for variable in self.variables]

    @property
    def roots(self) -> list[str]:
        return [variable.name for variable in self.variables if variable.tier == ROOT]

    @property
    def tiers(self) -> list[tuple[str, ...]]:
        ranks = sorted({variable.tier for variable in self.variables} - {ROOT})
        return [tuple(v.name for v in self.variables if v.tier == rank) for rank in ranks]

    @property
    def least_rows(self) -> int:
        return max(MIN_ROWS, len(self.variables) + 2)


def measured(name: str, tier: int, values: Floats, log: bool) -> Variable:
    """On a log scale if it is a positive quantity, and more than a switch."""
    return Variable(name, tier, values, bool(log and values.min() > 0 and len(set(values)) > 2))


def standardised(columns: Sequence[Floats]) -> Floats:
    data = np.column_stack(columns)
    data = data / np.abs(data).max(axis=0)  # the squares of very large values would overflow
    scores: Floats = (data - data.mean(axis=0)) / data.std(axis=0)
    return scores


def too_blank(cells: pd.DataFrame, share: float, needed: Collection[str]) -> list[SetAside]:
    """The columns that would cost more than `share` of the rows, unless they are `needed`."""
    blanks = {str(name): int(count) for name, count in cells.isna().sum().items()}
    return [
        SetAside(
            name, "no values" if count == len(cells) else f"blank in {count} of {len(cells)} rows"
        )
        for name, count in blanks.items()
        if count == len(cells) or (count > share * len(cells) and name not in needed)
    ]


def blank_note(cells: pd.DataFrame) -> list[str]:
    names = ", ".join(map(str, cells.columns[cells.isna().any()]))
    return [f"Rows were left out for a blank in: {names}."] if names else []


def placed(
    inferred: Mapping[str, int], given: Mapping[str, int], dropped: Collection[str], outcome: str
) -> tuple[dict[str, int], list[SetAside]]:
    """Each column's tier. Given tiers also choose the columns; the outcome always has a place."""
    ranks = dict(given or inferred)
    if outcome:
        ranks.setdefault(outcome, max(ranks.values(), default=ROOT) + 1)
    aside = [
        SetAside(name, "dropped on request" if name in dropped else "in no given tier")
        for name in dict.fromkeys([*inferred, *ranks])
        if name in dropped or name not in ranks
    ]
    return {name: rank for name, rank in ranks.items() if name not in dropped}, aside
