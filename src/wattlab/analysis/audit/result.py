"""The audit of a run table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from wattlab.analysis.audit.base import CAUSES, Finding, prepare
from wattlab.analysis.audit.findings import faults_of, unspoilt
from wattlab.analysis.audit.groups import Group, describe_group
from wattlab.analysis.audit.recorded import REMARKS
from wattlab.errors import WattlabError
from wattlab.schema.fields import near
from wattlab.schema.table import RunTable

AUDIT_FORMAT = 1
MAX_GROUPS = 2000
BY = ("repository", "model", "mode")
TARGET = 200


@dataclass(frozen=True)
class LostRow:
    experiment_id: str
    run_id: str
    cause: str
    detail: str


@dataclass(frozen=True)
class Audit:
    format: int
    rows: int
    usable: int
    """Rows that repeat no other, succeeded, and have a duration and energy."""
    sound: int
    """Usable runs whose energy no finding invalidates."""
    lost: dict[str, int]
    lost_rows: tuple[LostRow, ...]
    target: int
    groups: tuple[Group, ...]
    findings: tuple[Finding, ...]
    """The most serious first."""
    notes: tuple[str, ...]
    """How the sources were read."""


def audit(table: RunTable, *, by: Sequence[str] = BY, target: int = TARGET) -> Audit:
    """Say which runs are usable, what is wrong with them, and how many more are needed.

    Runs are counted per distinct value of the columns `by`, against `target` usable runs each.
    The findings do not depend on either.
    """
    by = list(dict.fromkeys([by] if isinstance(by, str) else by or BY))
    for column in by:
        if column not in table.frame:
            raise WattlabError(
                f"Cannot group by {column!r}: the run table has no such column."
                f"{near(column, list(table.frame.columns))} Try batch, host, mode or model."
            )
    if target < 0:
        raise WattlabError(f"The target is a number of runs, 0 or more; found {target}.")
    rows = prepare(table)
    if (count := len(rows[by].drop_duplicates())) > MAX_GROUPS:
        raise WattlabError(
            f"That makes {count} groups, and an audit has at most {MAX_GROUPS}. "
            "Group by columns with fewer values."
        )
    findings = faults_of(rows, table)
    usable = rows[rows["_lost"] == ""]
    rows["_sound"] = rows.index.isin(unspoilt(usable, findings).index)
    groups = rows.groupby(by, dropna=False)
    lost = rows[rows["_lost"] != ""].sort_index()
    return Audit(
        format=AUDIT_FORMAT,
        rows=len(rows),
        usable=len(usable),
        sound=int(rows["_sound"].sum()),
        lost={cause: int((lost["_lost"] == cause).sum()) for cause in CAUSES},
        lost_rows=tuple(_lost_row(row) for row in lost.to_dict("records")),
        target=target,
        groups=tuple(describe_group(group, by, table.models, target) for _, group in groups),
        findings=findings,
        notes=tuple(note.message for note in table.notes if note.kind in REMARKS),
    )


def _lost_row(cells: dict[Any, Any]) -> LostRow:
    row = {name: value for name, value in cells.items() if not pd.isna(value)}
    if row["_lost"] == "duplicate":
        detail = f"repeats {row['duplicate_of']}"
    elif row["_lost"] == "failed":
        detail = ": ".join(str(row[key]) for key in ("status", "error_message") if key in row)
    else:
        detail = ", ".join(
            f"{name} is {row[column]:g}" if column in row else f"no {name}"
            for name, column in (
                ("duration", "duration_seconds"),
                ("energy", "energy_total_joules"),
            )
            if not 0 < row.get(column, 0) < float("inf")
        )
    return LostRow(
        str(row.get("experiment_id", row["run_id"])), row["run_id"], row["_lost"], detail
    )
