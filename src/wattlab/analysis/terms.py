"""How each parameter enters a regression."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from wattlab.analysis.regression import Floats
from wattlab.schema.fields import is_number, value_text
from wattlab.schema.table import ParameterInfo

# Counts of work, which energy tends to follow in proportion.
_WORK = re.compile(r"(.*[._-])?(epochs?|steps|iters?|iterations|rounds|k?folds?)", re.IGNORECASE)


@dataclass(frozen=True)
class Coding:
    parameter: str
    kind: Literal["elasticity", "slope", "contrast"]
    """Per unit of the natural logarithm; per unit; or one value against a baseline."""
    observed: tuple[float, float] | None = None
    """The least and the greatest value that ran, for an elasticity or a slope."""
    level: str | None = None
    baseline: str | None = None


@dataclass(frozen=True, eq=False)
class Regressor:
    term: str
    unit: str
    coding: Coding
    values: Floats


def regressors(parameter: ParameterInfo, column: pd.Series) -> list[Regressor]:
    """The columns that stand for `parameter`: none if it never varies."""
    name, values = parameter.name, column.tolist()
    logged = (
        (parameter.scale == "log" or _WORK.fullmatch(name) is not None)
        and all(is_number(value) and value > 0 for value in values)
        and all(is_number(end) and float(end) > 0 for end in parameter.range or ())
    )
    if parameter.type in ("bool", "choice") and not logged:
        return _contrasts(parameter, [value_text(value) for value in values])
    numbers = np.array(values, dtype=float)
    observed = float(numbers.min()), float(numbers.max())
    coded = np.log(numbers) if logged else numbers
    if not coded.std() > 0 or observed[0] == observed[1]:
        return []
    if logged:
        return [Regressor(name, f"per log({name})", Coding(name, "elasticity", observed), coded)]
    return [Regressor(name, f"per unit of {name}", Coding(name, "slope", observed), coded)]


def _contrasts(parameter: ParameterInfo, texts: list[str]) -> list[Regressor]:
    """A switch is compared with off; a choice with its default, or else its first value."""
    name, switch = parameter.name, parameter.type == "bool"
    preferred = (False,) if switch else (parameter.default, *(parameter.values or ()))
    order = [value_text(value) for value in preferred if value is not None]
    seen = set(texts)
    baseline, *levels = (text for text in dict.fromkeys([*order, *texts]) if text in seen)
    return [
        Regressor(
            term=name if switch else f"{name}={level}",
            unit=f"{level} against {baseline}",
            coding=Coding(name, "contrast", level=level, baseline=baseline),
            values=np.array([text == level for text in texts], dtype=float),
        )
        for level in levels
    ]
