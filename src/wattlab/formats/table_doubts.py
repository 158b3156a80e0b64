"""Notes on cells that were read as they stand, but look like slips."""

import re
import unicodedata
from collections.abc import Iterator

from wattlab.formats.table_models import filled
from wattlab.schema.fields import is_number
from wattlab.schema.table import PARAMETER_PREFIX, Note, RunTable


def doubts(table: RunTable) -> Iterator[Note]:
    yield from _similar_names(table)
    groups = table.frame.groupby(["repository", "model"], sort=False)
    for model, (_, rows) in zip(table.models, groups, strict=True):
        listed = {parameter.name for parameter in model.parameters}
        for name, values in filled(rows, PARAMETER_PREFIX):
            if name not in listed and values.nunique() > 1:
                message = (
                    f"{name} varies among the runs of {model.repository}/{model.model}, whose "
                    "description lacks it, so fits leave it out. Add it to the configuration."
                )
                yield Note("undeclared_parameter", message, tuple(rows["run_id"][values.index]))


def slips(table: RunTable, declared: set[str]) -> Iterator[Note]:
    """Text among the numbers of a parameter whose type nobody has stated."""
    for name, values in filled(table.frame, PARAMETER_PREFIX):
        if name in declared or values.dtype != object:
            continue
        texts = values[[not is_number(value) for value in values]]
        if 0 < len(texts) < len(values):
            message = (
                f"{name} has text among its numbers, such as {texts.iloc[0]!r:.60}, so it counts "
                "as a choice. Correct the cell if that is a slip."
            )
            yield Note("text_among_numbers", message, tuple(table.frame["run_id"][texts.index]))


def _similar_names(table: RunTable) -> Iterator[Note]:
    frame = table.frame
    for name in frame.columns:
        if name not in ("repository", "model") and not name.startswith(PARAMETER_PREFIX):
            continue
        seen: dict[str, str] = {}
        for text in (value for value in frame[name].unique() if isinstance(value, str)):
            key = re.sub(r"\s|\.$", "", unicodedata.normalize("NFKC", text).casefold())
            if (first := seen.setdefault(key, text)) != text:
                message = (
                    f"{name} has both {first!r:.60} and {text!r:.60}, which count as different. "
                    "Spell them alike if they are the same."
                )
                yield Note("similar_names", message, tuple(frame["run_id"][frame[name] == text]))
                break
