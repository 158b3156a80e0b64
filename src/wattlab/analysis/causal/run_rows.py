"""Which of a stratum's runs and measurements go into its graph."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from wattlab.analysis.audit.base import SUMMED
from wattlab.analysis.audit.findings import Finding
from wattlab.analysis.causal.options import Options
from wattlab.analysis.causal.results import LeftOutRows
from wattlab.analysis.causal.variables import Prepared, blank_note, too_blank
from wattlab.analysis.outcome import DURATION, ENERGY
from wattlab.analysis.phrases import counted
from wattlab.analysis.repairs import GPU
from wattlab.analysis.selection import MIN_COVERAGE, numbers
from wattlab.schema.table import PARAMETER_PREFIX

# A measurement that more of the runs lack is set aside, rather than those runs.
_MOST_BLANK = 0.05


def choose_rows(
    stratum: Prepared,
    rows: pd.DataFrame,
    ranks: dict[str, int],
    needed: set[str],
    findings: Sequence[Finding],
    options: Options,
    left_out: list[LeftOutRows],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows to use and their measurements. The others go to `left_out`."""
    cells = pd.DataFrame({column: _trusted(rows, column) for column in ranks}, index=rows.index)
    blank = too_blank(cells, _MOST_BLANK, needed)
    stratum.set_aside += blank
    cells = cells.drop(columns=[column.name for column in blank])
    stratum.notes += blank_note(cells)
    in_use = {
        "mode",
        *map(str, cells),
        *(str(c) for c in rows if str(c).startswith(PARAMETER_PREFIX)),
    }
    relevant = [finding for finding in findings if in_use & set(finding.invalidates)]
    flagged = rows["run_id"].isin(runs_of([f for f in relevant if f.kind != SUMMED]))
    faults = {"flagged": flagged & options.exclude_flagged, "incomplete": cells.isna().any(axis=1)}
    kept = pd.Series(True, index=rows.index)
    for reason, faulty in faults.items():
        if runs := tuple(map(str, rows["experiment_id"][kept & faulty].tolist())):
            left_out.append(LeftOutRows(stratum.name, reason, runs))
        kept &= ~faulty
    if count := int((flagged & kept).sum()):
        stratum.warnings.append(
            f"This includes {counted(count)} that `wattlab audit` flags. "
            "--exclude-flagged leaves such runs out."
        )
    summed = kept & rows["run_id"].isin(runs_of([f for f in findings if f.kind == SUMMED]))
    if summed.any() and {GPU, ENERGY.column} & in_use:
        ratios = (rows[GPU] / rows["energy_gpu_avg_watts"] / rows[DURATION])[summed]
        stratum.warnings.append(
            f"Recorded GPU energy is {ratios.quantile(0.1):.2f} to {ratios.quantile(0.9):.2f} of "
            "mean power × duration in most runs. A ratio that varies gives false edges and "
            "effects; --correct-gpu-energy replaces the figure."
        )
    stratum.runs = tuple(map(str, rows["experiment_id"][kept].tolist()))
    return rows[kept], cells[kept]


def runs_of(findings: Sequence[Finding]) -> set[str]:
    return {run_id for finding in findings for run_id in finding.run_ids}


def _trusted(rows: pd.DataFrame, column: str) -> "pd.Series[float]":
    """Blank where it is infinite, or is an energy whose sensor missed part of the run."""
    values = pd.Series(numbers(rows[column]), index=rows.index)
    coverage = rows.reindex(columns=[f"{column.removesuffix('_joules')}_coverage"])
    return values.mask(np.isinf(values) | (coverage < MIN_COVERAGE).any(axis=1))
