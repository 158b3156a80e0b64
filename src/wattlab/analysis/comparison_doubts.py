"""What else could lie behind a difference between two sides."""

from collections.abc import Iterator, Sequence

import pandas as pd

from wattlab.analysis.audit.base import some
from wattlab.analysis.audit.findings import find_faults
from wattlab.analysis.audit.recorded import source_warnings
from wattlab.analysis.phrases import counted
from wattlab.analysis.selection import ran_alone
from wattlab.schema.table import RECORDED, RunTable


def comparison_warnings(
    tables: Sequence[RunTable], usable: Sequence[pd.DataFrame]
) -> Iterator[str]:
    for side, table, rows in zip("AB", tables, usable, strict=True):
        yield from _one_side(side, table, rows)
    for column, what in (("host", "machine"), ("mode", "mode"), ("background", "background")):
        ours, theirs = (sorted(set(rows[column].dropna())) for rows in usable)
        if ours and theirs and ours != theirs:
            yield f"The {what} differs: {some(ours)} against {some(theirs)}."
    methods = {m for rows in usable for m in rows["energy_gpu_total_method"].dropna()}
    if RECORDED in methods and methods & {"counter", "integrated"}:
        yield (
            "Some GPU energies are as another tool recorded them, and some are from readings. "
            "That alone can make a difference: many tools sum their samples."
        )
    if any((rows["mode"] == "parallel").any() for rows in usable):
        yield "Measured energy of a parallel run includes its background."
    if set(usable[0]["run_id"]) & set(usable[1]["run_id"]):
        yield "Some runs are on both sides."


def _one_side(side: str, table: RunTable, rows: pd.DataFrame) -> Iterator[str]:
    frame = table.frame
    yield from (f"{side}: {warning}" for warning in source_warnings(table))
    if lost := len(frame) - len(rows):
        alone = ", or their background did not run" if ran_alone(frame).any() else ""
        yield f"{lost} of {side}'s {len(frame)} runs failed or are duplicates{alone}."
    used = set(rows["run_id"])
    faults = [f for f in find_faults(table) if f.invalidates and used & set(f.run_ids)]
    if doubted := used & {run for fault in faults for run in fault.run_ids}:
        kinds = some(fault.kind for fault in faults)
        yield f"`wattlab audit` doubts {counted(len(doubted))} of {side}: {kinds}."
    # Outside a study, only the command tells configurations apart, and it may hold a seed.
    if not any(model.parameters for model in table.models):
        own = rows[rows["host"].notna()].groupby(["repository", "model", "mode"])
        if (commands := own["config_id"].nunique().max()) > 1:
            yield f"{side} holds runs of {commands} different commands, which count as repeats."
