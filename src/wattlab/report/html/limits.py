"""Keeping a page small whatever the size of its source, and saying what was cut."""

from collections.abc import Sequence

from wattlab.report.html.page import Amount, Block, Bullets, Table

MAX_ROWS = 100
_MAX_LETTERS = 2000


def short(text: str, letters: int = _MAX_LETTERS) -> str:
    return text if len(text) <= letters else text[: letters - 1] + "…"


def table(
    header: Sequence[str],
    rows: Sequence[Sequence[str | Amount]],
    rest: str,
    most: int = MAX_ROWS,
) -> list[Block]:
    """Nothing without rows. `rest` is the command that lists those beyond `most`."""
    cut = f"The first {most} of {len(rows):,}; `{rest}` lists all." if len(rows) > most else ""
    shown = [[short(c) if isinstance(c, str) else c for c in row] for row in rows[:most]]
    return [Table(header, shown, cut)] if rows else []


def bullets(
    items: Sequence[str], rest: str, most: int = MAX_ROWS, letters: int = _MAX_LETTERS
) -> list[Block]:
    cut = [f"And {len(items) - most:,} more: see `{rest}`."] if len(items) > most else []
    return [Bullets([*(short(item, letters) for item in items[:most]), *cut])] if items else []
