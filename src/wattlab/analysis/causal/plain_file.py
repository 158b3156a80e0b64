"""A file of numbers that is no table of runs."""

from pathlib import Path

import pandas as pd

from wattlab.errors import WattlabError
from wattlab.formats.cell_files import Spelling
from wattlab.formats.cell_values import BLANKS, numbers, text_of, truths
from wattlab.formats.cells import Cells, read_cells
from wattlab.formats.codecarbon import is_codecarbon
from wattlab.formats.folders import names_a_run
from wattlab.formats.table_csv import sidecar_path
from wattlab.formats.table_names import UNITS, named
from wattlab.schema.table import ENERGIES, PARAMETER_PREFIX

_COSTS = {"duration_seconds", *(f"{name}_joules" for name in ENERGIES), *UNITS}
_MARKS = {"experiment_id", "run_id", *(f"{name}_method" for name in ENERGIES)}


def read_plain(
    path: Path, spelling: Spelling, force: bool = False
) -> tuple[pd.DataFrame, tuple[str, ...]] | None:
    """Its columns by line, and the reader's remarks. `None` for runs, unless `force` is set."""
    if not force and (names_a_run(path) or sidecar_path(path).is_file()):
        return None
    cells = read_cells(path, spelling)
    if not force and _holds_runs(cells):
        return None
    columns = {text_of(cells, name): _typed(cells, name) for name in cells.frame.columns}
    return pd.DataFrame(columns), cells.remarks


def _holds_runs(cells: Cells) -> bool:
    """A cost under a name that wattlab knows, beside parameters, ids or methods."""
    names = {name.removeprefix("fg_") for name in named(cells, {}).frame.columns}
    marked = _MARKS & names or any(name.startswith(PARAMETER_PREFIX) for name in names)
    return is_codecarbon(cells.frame.columns) or bool(marked and names & _COSTS)


def _typed(cells: Cells, name: str) -> pd.Series:
    """Numbers, truths as 0 and 1, or text. A slip in a column of numbers is refused."""
    try:
        return numbers(cells, name)
    except WattlabError:
        text = cells.frame[name].map(lambda cell: text_of(cells, cell).strip())
        text = text.mask(text.str.lower().isin(BLANKS))
        if text.dropna().str.fullmatch(r"[+-]?[\d.,]+(?:[eE][+-]?\d+)?").mean() > 0.5:
            raise
    try:
        return truths(cells, name).astype("float64")
    except WattlabError:
        return text
