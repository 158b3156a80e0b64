"""Any file that holds one table, as named columns of text. `cell_values` gives them types."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from wattlab.errors import WattlabError
from wattlab.formats.cell_files import HEAD_ROWS, FileRows, Rows, Spelling, read_rows

MAX_COLUMNS = 10_000
MAX_CELLS = 10**8

_TOTALS = ("total", "totals", "grand total", "sum", "average", "合计", "总计", "平均")


@dataclass(frozen=True, eq=False)
class Cells:
    path: Path
    frame: pd.DataFrame
    """Text, with "" for an empty cell. The index is the line of the file."""
    spelling: Spelling
    delimiter: str | None = None
    """`None` unless the file is delimited text."""
    remarks: tuple[str, ...] = ()
    """What had to be guessed or passed over."""

    def error(self, column: str, line: object, problem: str) -> WattlabError:
        return WattlabError(f"{self.path}: line {line}: {column}: {problem}.")


def read_cells(path: Path, spelling: Spelling | None = None) -> Cells:
    """CSV and its relatives, xlsx, Parquet or JSON Lines. Titles and empty rows are passed over."""
    spelling = spelling or Spelling()
    found = read_rows(path, spelling)
    rows = {line: row for line, row in found.rows.items() if any(map(str.strip, row))}
    if not rows:
        raise WattlabError(f"{path} is empty: expected a line of column names, then the rows.")
    start = _header_line(path, rows)
    header = rows[start]
    body = {line: row for line, row in rows.items() if line > start and row != header}
    width = len(header)
    if width > MAX_COLUMNS or width * len(body) > MAX_CELLS:
        raise WattlabError(
            f"{path} has more than {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells. Split it."
        )
    _check_ending(path, found, body, width)
    grid = np.full((len(body), width), "", dtype=object)
    for target, (line, row) in zip(grid, body.items(), strict=True):
        if any(map(str.strip, row[width:])):
            raise WattlabError(
                f"{path}: line {line} has more cells than the header on line {start}. "
                "Put quotes around a cell that holds the separator."
            )
        target[: len(row)] = row[:width]
    names = {
        n: name.strip() or f"column_{n + 1}"
        for n, name in enumerate(header)
        if name.strip() or any(grid[:, n])
    }
    if (columns := pd.Index(list(names.values()))).has_duplicates:
        twice = columns[columns.duplicated()][0]
        raise WattlabError(f"{path}: line {start} names the column {twice!r:.60} twice. Keep one.")
    frame = pd.DataFrame(grid[:, list(names)], list(body), columns, dtype=object)
    return Cells(path, frame, spelling, found.delimiter, found.remarks)


def _header_line(path: Path, rows: Rows) -> int:
    """The first line that is over half as full as the fullest near the top."""
    filled = {line: sum(map(bool, rows[line])) for line in list(rows)[:HEAD_ROWS]}
    line = next(line for line, count in filled.items() if 2 * count > max(filled.values()))
    if any(cell.strip(" +-").replace(",", ".").replace(".", "").isdigit() for cell in rows[line]):
        names = [cell.strip() for cell in rows[line] if cell.strip()]
        if names != [str(n) for n in range(len(names))]:  # as pandas names unnamed columns
            raise WattlabError(
                f"{path}: line {line} holds a number where the columns' names should be. "
                "Start the table with a line that names every column."
            )
    return line


def _check_ending(path: Path, found: FileRows, body: Rows, width: int) -> None:
    if body:
        label = next(cell for cell in body[max(body)] if cell.strip())
        if label.strip(" :").lower() in _TOTALS:
            raise WattlabError(
                f"{path}: line {max(body)} is a total, not a row of data. Remove it."
            )
    short = [line for line, row in body.items() if len(row) < width]
    if found.unfinished and short and short == [max(body)]:
        raise WattlabError(
            f"{path}: line {short[0]} stops short, as if the file were cut off. "
            "Complete that line or remove it."
        )
