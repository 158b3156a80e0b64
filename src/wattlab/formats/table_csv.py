"""The run table as CSV, with its metadata in a file beside it."""

from pathlib import Path
from typing import Any

from pandas.api.types import is_numeric_dtype

from wattlab.errors import WattlabError
from wattlab.schema.table import TABLE_FORMAT, RunTable
from wattlab.store.documents import replace_file, write_document

# The apostrophe is escaped too, so that removing a leading one always gives the text back.
_FORMULA_STARTS = ("=", "+", "-", "@", "'")


def write_csv(table: RunTable, path: Path) -> None:
    """Write `path` and `path.meta.json`. What is missing is an empty cell."""
    frame = table.frame.copy()
    for name in frame.columns:
        if not is_numeric_dtype(frame[name]):
            frame[name] = frame[name].astype(object).mask(frame[name].isna(), "").map(safe_cell)
    sidecar = {"format": TABLE_FORMAT, "text_escape": "'", "models": table.models}
    try:
        write_document(path.with_name(f"{path.name}.meta.json"), sidecar)
        replace_file(path, frame.to_csv(index=False, lineterminator="\r\n"))
    except OSError as error:
        raise WattlabError(f"Cannot write {path}: {error.strerror}.") from error


def safe_cell(value: Any) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if isinstance(value, str) and (value.startswith(_FORMULA_STARTS) or value[:1].isspace()):
        return f"'{value}"
    return str(value)
