"""The configurations that earlier tables have results for."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from wattlab.errors import WattlabError
from wattlab.formats.cells import read_cells
from wattlab.formats.study_table import study_table
from wattlab.formats.table_file import table_rows
from wattlab.formats.table_layouts import column
from wattlab.schema.fields import Value
from wattlab.schema.study import Mode, Model, Study
from wattlab.schema.table import ENERGIES, METRIC_PREFIX, PARAMETER_PREFIX

# However these are spelled, they need not stop a study.
_UNUSED = ("timestamp", METRIC_PREFIX)


@dataclass(frozen=True)
class EarlierRun:
    repository: str
    model: str
    mode: Mode
    values: dict[str, Value]
    """Without those whose cell is blank."""


def read_history(path: Path, models: Mapping[tuple[str, str], Model]) -> list[EarlierRun]:
    """The runs of `models` in `path`, without those that failed or have no energy."""
    declared = study_table(Study(name="history", runs=1, models=tuple(models.values())), ()).models
    cells = read_cells(path)
    unused = [n for n in cells.frame.columns if n.lower().removeprefix("fg_").startswith(_UNUSED)]
    frame, _ = table_rows(
        replace(cells, frame=cells.frame.drop(columns=unused)), declared, {}, None
    )
    parameters = {n.lower(): n for n in frame.columns if n.startswith(PARAMETER_PREFIX)}
    if not parameters or not {"repository", "model"} <= set(frame.columns):
        raise WattlabError(
            f"{path}: the first line must name the columns repository, model and hyperparam_*, "
            "as in summary.csv."
        )
    kept = column(frame, "training_success").astype("boolean").fillna(True)
    if energies := [name for energy in ENERGIES if (name := f"{energy}_joules") in frame]:
        kept &= frame[energies].notna().any(axis=1)
    rows: list[dict[Any, Any]] = frame[kept].to_dict("records")
    runs = []
    for row in rows:
        if model := models.get((row["repository"], row["model"])):
            given: dict[str, Any] = {
                n: row.get(parameters.get(PARAMETER_PREFIX + n.lower())) for n in model.parameters
            }
            values = {name: cell for name, cell in given.items() if pd.notna(cell)}
            runs.append(EarlierRun(row["repository"], row["model"], row["mode"], values))
    return runs
