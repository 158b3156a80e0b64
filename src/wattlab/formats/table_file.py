"""One file that is a table of runs: ours, another tool's, or anyone's with its columns named."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from wattlab.errors import WattlabError
from wattlab.formats import codecarbon
from wattlab.formats import table_layouts as layouts
from wattlab.formats.cells import Cells
from wattlab.formats.complete_table import complete_table
from wattlab.formats.table_csv import Sidecar, read_sidecar
from wattlab.formats.table_doubts import doubts, slips
from wattlab.formats.table_layouts import RowNote, column, either
from wattlab.formats.table_names import named
from wattlab.formats.table_types import typed_frame
from wattlab.schema.table import ENERGIES, ModelInfo, Note, RunTable

_JOULES = [f"{name}_joules" for name in ENERGIES]
_SUCCESS = ("completed", "complete", "finished", "success", "succeeded", "ok", "done")


def table_rows(
    cells: Cells, models: Sequence[ModelInfo], columns: Mapping[str, str], sidecar: Sidecar | None
) -> tuple[pd.DataFrame, list[RowNote]]:
    """The file's own values under the run table's names, indexed by line."""
    cells = named(cells, columns)
    if "assumed_hyperparameters" in cells.frame:
        cells = replace(cells, frame=layouts.spread_assumed(cells.frame))
    carbon = codecarbon.is_codecarbon(cells.frame.columns)
    stored = dict.fromkeys(codecarbon.NUMBERS, "float64") if carbon else {}
    frame = typed_frame(cells, models, sidecar.columns if sidecar else stored)
    frame, foreign = layouts.merge_foreground(frame)
    notes = [foreign]
    if carbon:
        frame, more = codecarbon.from_codecarbon(frame)
        notes += more
    elif "energy_cpu_method" in frame:
        frame = layouts.from_own_summary(frame)
    elif "energy_total_method" not in frame:
        notes.append(_doubt_foreign_cells(frame))
    return layouts.settle_identity(frame, cells.path), notes


def read_table_file(
    cells: Cells, config: Sequence[ModelInfo], columns: Mapping[str, str]
) -> RunTable:
    """`config` wins over what a sidecar says about the same model."""
    path, sidecar = cells.path, read_sidecar(cells.path)
    models = (*(sidecar.models if sidecar else ()), *config)
    frame, row_notes = table_rows(cells, models, columns, sidecar)
    if not {"duration_seconds", *_JOULES} & set(frame.columns):
        raise WattlabError(
            f"{path} has no duration or energy column that wattlab knows. Name its columns, as in "
            "--column duration_seconds=Time --column energy_total_kwh=Energy. "
            f"It has: {', '.join(cells.frame.columns):.300}"
        )
    if "model" in frame and (nameless := frame["model"].isna()).any():
        problem = "expected a name. Fill it in, or remove the line if it is a total or a remark"
        raise cells.error("model", nameless.idxmax(), problem)
    frame["model"] = either(column(frame, "model"), "default")
    frame["repository"] = either(column(frame, "repository"), _repositories(frame, models))
    row_notes += _settle_success(frame)
    table = complete_table(frame, models)
    run_ids = table.frame["run_id"]
    notes = [*(sidecar.notes if sidecar else ()), *(Note("reading", r) for r in cells.remarks)]
    notes += [note for row_note in row_notes for note in row_note.about(run_ids)]
    declared = {parameter.name for model in models for parameter in model.parameters}
    notes += [*slips(table, declared), *doubts(table)]
    return replace(table, notes=tuple(dict.fromkeys(notes)))


def _repositories(frame: pd.DataFrame, models: Sequence[ModelInfo]) -> "pd.Series[str]":
    """The one declared repository with a model of that name, or else the model's own name."""
    homes: dict[str, set[str]] = {}
    for model in models:
        homes.setdefault(model.model, set()).add(model.repository)
    return frame["model"].map(
        lambda name: min(homes[name]) if len(homes.get(name, ())) == 1 else name
    )


def _doubt_foreign_cells(frame: pd.DataFrame) -> RowNote:
    """Other tools' ids need not be unique, and they write 0 J where they measured nothing."""
    if "run_id" in frame:
        frame["experiment_id"] = either(column(frame, "experiment_id"), frame.pop("run_id"))
    if "config_id" in frame:
        frame["source_config_id"] = frame.pop("config_id")
    energies = [name for name in _JOULES if name in frame]
    zero = frame[energies] == 0
    frame[energies] = frame[energies].mask(zero)
    return RowNote(Note("zero_energy", "An energy of 0 J was read as missing."), zero.any(axis=1))


def _settle_success(frame: pd.DataFrame) -> Iterator[RowNote]:
    status = column(frame, "status").map(lambda s: s.lower() in _SUCCESS, na_action="ignore")
    stated = "training_success" in frame or "status" in frame
    success = either(column(frame, "training_success"), status)
    frame["training_success"] = either(success, not stated)
    taken = "failed" if stated else "a success"
    message = f"Nothing says whether the run succeeded, so it counts as {taken}."
    yield RowNote(Note("unknown_success", message), success.isna())
