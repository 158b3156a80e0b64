"""Any results as one run table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import pandas as pd

from wattlab.errors import WattlabError
from wattlab.formats.cell_files import Spelling
from wattlab.formats.cells import read_cells
from wattlab.formats.complete_table import complete_table
from wattlab.formats.models_config import read_models_config
from wattlab.formats.study_table import study_table
from wattlab.formats.table_file import read_table_file
from wattlab.schema.table import ModelInfo, Note, RunTable
from wattlab.store.study import JOURNAL, is_study, read_study


def read_sources(
    sources: Sequence[Path | str] | Path | str,
    config: Path | str | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    decimal: Literal["point", "comma"] | None = None,
    dates: Literal["dmy", "mdy"] | None = None,
) -> RunTable:
    """Read studies, folders of results and tables. No row is dropped.

    `config` is a `models_config.json`, whose defaults fill blank hyperparameters. `columns` maps
    the run table's names to a file's own, as in `{"energy_total_kwh": "Energy"}`. The rest settle
    what a file leaves open.
    """
    paths = [Path(s) for s in ([sources] if isinstance(sources, Path | str) else sources)]
    if not paths:
        raise WattlabError("Name at least one study, folder or table to read.")
    declared = read_models_config(Path(config)).model_infos() if config else ()
    spelling = Spelling(encoding, decimal, dates)
    tables = [_read(path, declared, columns or {}, spelling) for path in paths]
    table = tables[0] if len(tables) == 1 else _stacked(tables)
    return replace(table, notes=(*table.notes, *_undeclared(table, declared)))


def _read(
    path: Path, declared: Sequence[ModelInfo], columns: Mapping[str, str], spelling: Spelling
) -> RunTable:
    if is_study(path):
        record = read_study(path)
        cut = Note("reading", f"The last line of {path / JOURNAL} is unfinished and left out.")
        table = study_table(record.manifest.study, record.attempts)
        return replace(table, notes=(cut,) if record.cut_short else ())
    return read_table_file(read_cells(path, spelling), declared, columns)


def _stacked(tables: Sequence[RunTable]) -> RunTable:
    frame = pd.concat([table.frame for table in tables])
    models = [model for table in tables for model in table.models]
    return complete_table(frame, models, (note for table in tables for note in table.notes))


def _undeclared(table: RunTable, declared: Sequence[ModelInfo]) -> list[Note]:
    known = {(model.repository, model.model) for model in declared}
    names = [
        f"{m.repository}/{m.model}" for m in table.models if (m.repository, m.model) not in known
    ]
    message = f"The configuration lacks {', '.join(names)}, so it gave them no defaults."
    note = Note("undeclared_model", message)
    return [note] if declared and names and note not in table.notes else []


read_table = read_sources  # its public name
