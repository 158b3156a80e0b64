"""A log of samples such as `gpu_power.csv`: a timestamp, then the quantity, on each line."""

import csv
import io
import math
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from wattlab.timeline.series import Floats

_MISSING = re.compile(r"\[?(n/?a|nan|null|none|not supported|unknown error|err!|-*)\]?", re.I)
_NUMBER = re.compile(r"([-+]?\d+(?:[.,]\d*)?(?:[eE][-+]?\d+)?)\s*(?:W|%|°?C)?")
_ISO_DATE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d")
_HEADER_LINES = 50
_MILLISECONDS_FROM = 1e11


@dataclass(frozen=True)
class Samples:
    t_s: Floats
    """In order. Lines without a value, such as `N/A`, are left out."""
    values: Floats
    unreadable: tuple[int, ...] = ()
    """The numbers of the lines that were damaged."""


def parse_samples(text: str, column: str) -> Samples:
    """The samples of `column`. Raises `ValueError` where the text is no such log."""
    unreadable: tuple[int, ...] = ()
    pairs = _plain(text, column)
    if pairs is None:
        pairs, unreadable = _careful(text, column)
    pairs = pairs[np.isfinite(pairs).all(axis=1)]
    t_s, values = pairs[np.argsort(pairs[:, 0], kind="stable")].T
    if len(t_s) and t_s[0] > _MILLISECONDS_FROM:
        t_s = t_s / 1000
    return Samples(t_s, values, unreadable)


def _plain(text: str, column: str) -> Floats | None:
    """The file exactly as a monitor writes it, at NumPy's speed."""
    header, _, body = text.partition("\n")
    names = header.rstrip().split(",")
    if names[:2] != ["timestamp", column] or not body.strip():
        return None
    try:
        lines = body.replace("[N/A]", "nan").replace("N/A", "nan").splitlines()
        table = np.loadtxt(lines, delimiter=",", comments=None, ndmin=2)
    except ValueError:
        return None
    return table[:, :2] if table.shape[1] == len(names) and not (table < 0).any() else None


def _careful(text: str, column: str) -> tuple[Floats, tuple[int, ...]]:
    first, delimiter, names = _header(text, column)
    at_time, at_value = names.index("timestamp"), names.index(column)
    stamps, values, unreadable = [], [], []
    for number, line in enumerate(text.splitlines()[first:], first + 1):
        cells = _cells(line, delimiter)
        if not any(cells) or line.startswith("#") or _names(cells) == names:
            continue
        whole = len(cells) > max(at_time, at_value) and not any(cells[len(names) :])
        value = _number(cells[at_value]) if whole else None
        if value is None or not (_number(cells[at_time]) is not None or _is_date(cells[at_time])):
            unreadable.append(number)
        else:
            stamps.append(cells[at_time])
            values.append(value)
    if len(unreadable) * 2 > max(len(values), 2):
        raise ValueError(
            f"{len(unreadable)} lines, from line {unreadable[0]}, are not a time (Unix seconds or "
            f"ISO 8601) and one `{column}`; log one GPU in each folder, with decimal points"
        )
    return np.column_stack([_seconds(stamps), values]), tuple(unreadable)


def _header(text: str, column: str) -> tuple[int, str, list[str]]:
    for number, line in enumerate(text[:100_000].splitlines()[:_HEADER_LINES], 1):
        for delimiter in ",;\t|":
            names = _names(_cells(line, delimiter))
            if "timestamp" in names and column in names:
                if names.count("timestamp") + names.count(column) > 2:
                    raise ValueError(f"line {number} names a column twice; remove one")
                return number, delimiter, names
    raise ValueError(f"no header names `timestamp` and `{column}`; add that line")


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader(io.StringIO(line), delimiter=delimiter)) if '"' in line else None
    except csv.Error:
        cells = None
    return [cell.strip() for cell in cells or line.split(delimiter)]


def _names(cells: list[str]) -> list[str]:
    return [cell.lower().replace(" ", "_") for cell in cells]


def _number(cell: str) -> float | None:
    """NaN for a value that the sensor did not give; `None` for damage."""
    if match := _NUMBER.fullmatch(cell):
        value = float(match[1].replace(",", "."))
        return value if value >= 0 else None
    return math.nan if _MISSING.fullmatch(cell) else None


def _is_date(cell: str) -> bool:
    return _ISO_DATE.match(cell) is not None


def _seconds(stamps: list[str]) -> Floats:
    if not any(map(_is_date, stamps)):
        return np.array([_number(stamp) for stamp in stamps], dtype=float)
    try:
        times = pd.to_datetime([s.replace("/", "-") for s in stamps], format="ISO8601", utc=True)
    except ValueError:
        raise ValueError("its timestamps are not all ISO 8601; write them one way") from None
    return np.asarray((times - pd.Timestamp(0, tz="UTC")).total_seconds(), dtype=float)
