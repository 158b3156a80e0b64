"""The bytes of a CSV, xlsx, Parquet or JSON Lines file as rows of text."""

import codecs
import csv
import io
import json
import zipfile
from collections import Counter
from dataclasses import dataclass
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from wattlab.errors import WattlabError

MAX_FILE_BYTES = 2**30
HEAD_ROWS = 50

Rows = dict[int, list[str]]


@dataclass(frozen=True)
class Spelling:
    """What a file may leave open. `None` takes it from the file, which is refused if in doubt."""

    encoding: str | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["dmy", "mdy"] | None = None

    def __post_init__(self) -> None:
        for name, known in (("decimal", ("point", "comma")), ("dates", ("dmy", "mdy"))):
            if (value := getattr(self, name)) not in (None, *known):
                raise WattlabError(f"--{name} takes {' or '.join(known)}, not {value!r:.60}.")


@dataclass(frozen=True)
class FileRows:
    rows: Rows
    """By the line on which each starts."""
    delimiter: str | None = None
    remarks: tuple[str, ...] = ()
    unfinished: bool = False


def read_rows(path: Path, spelling: Spelling) -> FileRows:
    """The content decides the format, whatever the file is called."""
    try:
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            raise WattlabError(f"{path} is not a file of up to 1 GiB. Check the path.")
        content = path.read_bytes()
    except OSError as error:
        raise WattlabError(f"Cannot read {path}: {error.strerror}.") from error
    if content.startswith((b"PK\x03\x04", b"PAR1")):
        kind, read = ("Parquet", _parquet) if content.startswith(b"PAR1") else ("xlsx", _workbook)
        try:
            return read(content)
        except WattlabError:
            raise
        except Exception as error:  # these libraries raise a dozen kinds for a damaged file
            raise WattlabError(
                f"{path} cannot be read as {kind} ({error!s:.200}). Save it again, or as CSV."
            ) from error
    text, remarks = _decode(path, content, spelling.encoding)
    if text.lstrip().startswith("{"):
        return _json_lines(path, text)
    try:
        delimiter = max("\t;,|", key=lambda mark: _regularity(text[: 2**20], mark))
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        rows, line = {}, 1
        for row in reader:
            rows[line], line = row, reader.line_num + 1
    except csv.Error as error:
        raise WattlabError(
            f"{path}: line {line} is not valid CSV ({error}). Check its quotes."
        ) from error
    return FileRows(rows, delimiter, remarks, unfinished=not text.endswith(("\n", "\r")))


def needing(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise WattlabError(f"This format needs: pip install 'wattlab[{extra}]'") from error


def _decode(path: Path, content: bytes, encoding: str | None) -> tuple[str, tuple[str, ...]]:
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    remarks: tuple[str, ...] = ()
    try:
        text = content.decode(encoding or ("utf-16" if wide else "utf-8"))
    except (LookupError, ValueError) as error:
        if encoding:
            raise WattlabError(f"{path} cannot be read with --encoding: {error}.") from error
        from charset_normalizer import from_bytes

        guess = from_bytes(content, cp_isolation=["gb18030", "cp1252"]).best()
        text = "\0" if guess is None else str(guess)
        name = guess and guess.encoding
        remarks = (f"{path} is not UTF-8 and was read as {name}. Use --encoding if that is wrong.",)
    if "\0" in text:
        raise WattlabError(
            f"{path} is not text in a known encoding. Save it as UTF-8 CSV or as xlsx, "
            "or give --encoding."
        )
    return text.removeprefix("\ufeff"), remarks


def _regularity(head: str, delimiter: str) -> tuple[int, int, bool]:
    """How many rows share one width, and that width."""
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        widths = Counter(len(row) for row in islice(reader, HEAD_ROWS) if len(row) > 1)
    except csv.Error:
        widths = Counter()
    count, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
    return count, width, not count and delimiter == ","


def _text(value: Any) -> str:
    if value is None:
        return ""
    return json.dumps(value, default=str) if isinstance(value, list | dict) else str(value)


def _json_lines(path: Path, text: str) -> FileRows:
    records = {}
    for line, source in enumerate(text.split("\n"), 1):
        try:
            records[line] = {k: _text(v) for k, v in json.loads(source.strip() or "{}").items()}
        except (ValueError, RecursionError, AttributeError) as error:
            raise WattlabError(
                f"{path}: line {line} is not a JSON object. JSON Lines has one on each line."
            ) from error
    names = list(dict.fromkeys(name for record in records.values() for name in record))
    if len(names) * len(records) > MAX_FILE_BYTES // 8:
        raise WattlabError(f"{path} has too many different keys for a table. Split it.")
    rows = {line: [record.get(name, "") for name in names] for line, record in records.items()}
    return FileRows({0: names} | rows)


def _parquet(content: bytes) -> FileRows:
    file = needing("pyarrow.parquet", "parquet").ParquetFile(io.BytesIO(content))
    if file.metadata.num_rows * file.metadata.num_columns > MAX_FILE_BYTES // 8:
        raise ValueError("it has too many cells")
    table = file.read()
    columns = [list(map(_text, column.to_pylist())) for column in table.columns]
    rows = dict(enumerate(map(list, zip(*columns, strict=True)), 1))
    return FileRows({0: table.column_names} | rows)


def _workbook(content: bytes) -> FileRows:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_FILE_BYTES:
            raise ValueError("it unpacks to more than 1 GiB")
    load = needing("openpyxl", "xlsx").load_workbook
    sheets = {}
    for sheet in load(io.BytesIO(content), read_only=True, data_only=True).worksheets:
        sheet.reset_dimensions()
        sheets[sheet.title] = [list(map(_text, row)) for row in sheet.iter_rows(values_only=True)]
    sizes = {name: sum(sum(map(bool, row)) for row in rows) for name, rows in sheets.items()}
    name = max(sizes, key=sizes.__getitem__)
    several = sum(map(bool, sizes.values())) > 1
    remarks = (f"Only the workbook's fullest sheet, {name!r}, was read.",) if several else ()
    return FileRows(dict(enumerate(sheets[name], 1)), remarks=remarks)
