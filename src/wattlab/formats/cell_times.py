"""A column of dates and times, however spelled, as ISO 8601."""

import re
import warnings
from datetime import UTC, datetime, timedelta
from typing import Any

import pandas as pd
from dateutil import parser

from wattlab.formats.cell_values import BLANKS, convert
from wattlab.formats.cells import Cells

_ISO = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")
_DAY_AND_MONTH = re.compile(r"(\d\d?)([./-])(\d\d?)\2(?:\d{4}|\d\d)\b")
_CHINESE = str.maketrans({"年": "-", "月": "-", "日": " ", "时": ":", "分": ":", "秒": ""})
_EXPECTED = "expected a date and time such as 2025-01-31T14:05:00"


def times(cells: Cells, column: str) -> "pd.Series[Any]":
    """A time without a zone stays without one."""
    dates = [m for cell in set(cells.frame[column]) if (m := _DAY_AND_MONTH.match(cell.strip()))]
    shown = {"dmy" for date in dates if int(date[1]) > 12 or date[2] == "."}
    shown |= {"mdy" for date in dates if int(date[3]) > 12}
    order = cells.spelling.dates or (shown.pop() if len(shown) == 1 else None)
    return convert(cells, column, lambda cell: _iso(cell.strip(), order), "object")


def _iso(text: str, order: str | None) -> str | None:
    if text.lower() in BLANKS:
        return None
    date = _DAY_AND_MONTH.match(text)
    if date and order is None and int(date[1]) != int(date[3]):
        raise ValueError("give --dates dmy or --dates mdy to say whether the day comes first")
    try:
        if _ISO.match(text) or (text[:4].isdigit() and _ISO.match(text.replace(" ", "T", 1))):
            try:
                moment = datetime.fromisoformat(text)
                return text if text[10] == "T" else moment.isoformat()
            except ValueError:
                pass
        if re.fullmatch(r"(\d{5}|\d{10}|\d{13})([.,]\d+)?", text):
            return _counted(float(text.replace(",", "."))).isoformat()
        return _spelled(text.translate(_CHINESE), bool(date) and order == "dmy").isoformat()
    except (ValueError, OverflowError, Warning):
        raise ValueError(_EXPECTED) from None


def _counted(number: float) -> datetime:
    """A spreadsheet's days, or Unix time in seconds or milliseconds."""
    if number < 1e5:
        return datetime(1899, 12, 30) + timedelta(milliseconds=round(number * 86_400_000))
    return datetime.fromtimestamp(number if number < 1e10 else number / 1000, UTC)


def _spelled(text: str, day_first: bool) -> datetime:
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # an unknown time zone would be dropped
        one, other = (
            parser.parse(text[:100].rstrip(":"), default=default, dayfirst=day_first)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
        )
    if one != other:
        raise ValueError("a part of the date is missing")
    return one
