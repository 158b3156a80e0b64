"""`scaling`: the sizes compared, the traces read, and a diagnosis from both."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, get_args

from wattlab.efficiency.communication import of_largest_job, trace_warnings
from wattlab.efficiency.scaling import compare_sizes, kind_of, size_warnings
from wattlab.errors import WattlabError
from wattlab.schema.scaling import SCALING_FORMAT, Kind, Scaling, Trial, Unit
from wattlab.study.scaling.runs import read_runs
from wattlab.study.scaling.sources import sort_sources
from wattlab.study.scaling.traces import communication_in
from wattlab.study.scaling.verdict import verdict


def scaling(
    *sources: Path | str,
    kind: Kind | None = None,
    sizes: Sequence[int] | None = None,
    span: str | None = None,
    encoding: str | None = None,
    decimal: Literal["point", "comma"] | None = None,
) -> Scaling:
    """How well a job uses more devices, from runs, tables and PyTorch profiler traces.

    `sizes` has one number for each run, by default its GPUs. `span` names the spans whose counts
    and time are compared. `kind` is needed where only times are known.
    """
    if kind not in (None, *get_args(Kind)):
        raise WattlabError(f"--kind takes strong or weak, not {kind!r:.60}.")
    if not sources:
        raise WattlabError("Give runs, a table or profiler traces.")
    found = sort_sources(map(Path, sources))
    if span is not None and not found.runs:
        raise WattlabError("--span applies to recorded runs, and none was given.")
    runs = read_runs(found.runs, sizes, span)
    trials: list[Trial] = list(runs.trials)
    units: set[Unit | None] = {runs.unit} if trials else set()
    for path in found.tables:
        from wattlab.formats.cell_files import Spelling
        from wattlab.formats.scaling_table import read_scaling_table  # pandas

        rows, unit = read_scaling_table(path, Spelling(encoding, decimal))
        trials += rows
        units.add(unit)
    if len(units) > 1:
        counted = " and ".join(sorted(unit or "nothing" for unit in units))
        raise WattlabError(f"The sources count {counted}. Count the same in all of them.")

    warnings = list(runs.warnings)
    seen = kind_of(trials) if trials else None
    if kind and trials and seen != kind and all(trial.work for trial in trials):
        warnings.append(
            f"The counts do not look like {kind} scaling. Efficiency follows the counts: "
            "check that they are totals over all devices."
        )
    results = compare_sizes(trials, kind or seen) if trials else ()
    traces = [device for path in found.traces for device in communication_in(path)]
    job = of_largest_job(traces)
    if results and job and job[0].world_size not in (None, results[-1].size):
        warnings.append(
            f"The traces are of {job[0].world_size} ranks, and the largest size is "
            f"{results[-1].size}, so they are left out of the diagnosis."
        )
        job = []
    diagnosis = verdict(
        results[-1].efficiency if results else None,
        # The rank that waits least for the others shows what the transfers themselves cost.
        min((trace.exposed_share for trace in job), default=None),
        runs.diagnoses.get(results[-1].size) if results else None,
    )
    return Scaling(
        format=SCALING_FORMAT,
        kind=kind or seen,
        unit=units.pop() if units else None,
        sizes=results,
        communication=tuple(traces),
        diagnosis=diagnosis,
        warnings=(*warnings, *(size_warnings(results) if results else ()), *trace_warnings(traces)),
    )
