"""What a study would run, and whether that is worth its energy. Nothing is written or started."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from wattlab.analysis.power import POWER
from wattlab.analysis.regression import CONFIDENCE
from wattlab.analysis.selection import select, strata
from wattlab.errors import WattlabError
from wattlab.formats.study_table import study_table
from wattlab.schema.fields import Value
from wattlab.schema.journal import Attempt, PlannedRun
from wattlab.schema.study import Background, Mode, Model, Study
from wattlab.schema.study_file import read_study_file
from wattlab.schema.table import ModelInfo
from wattlab.store.study import attempt_folder
from wattlab.store.study_lock import require_usable
from wattlab.study.arguments import invocation
from wattlab.study.design_cost import Forecast, StratumKey, forecast
from wattlab.study.design_review import Stratum, review
from wattlab.study.ledger import Ledger
from wattlab.study.preflight import require_programs
from wattlab.study.resume import planned_record
from wattlab.study.runner import study_folder

JSON_FORMAT = 1


@dataclass(frozen=True)
class PlannedCommand:
    experiment_id: str
    config_id: str
    model: str
    mode: Mode
    background: str | None
    role: str
    values: dict[str, Value]
    command: tuple[str, ...]
    env: dict[str, str]
    cwd: str


@dataclass(frozen=True)
class DryRun:
    format: int
    name: str
    path: str
    planned: int
    runs: tuple[PlannedCommand, ...]
    """Those that are still to run, in order."""
    backgrounds: tuple[Background, ...]
    strata: tuple[Stratum, ...]
    """An entry for each model and mode, over the whole plan less the runs that failed for good."""
    power: float
    confidence: float
    forecast: Forecast | None
    warnings: tuple[str, ...]


def plan_study(file: Path | str, folder: Path | str | None = None) -> DryRun:
    """What `run_study` would do with the same arguments, and a judgement of the design."""
    return judge(read_study_file(Path(file)), Path(file), folder)


def judge(study: Study, source: Path, folder: Path | str | None) -> DryRun:
    """`source` is the file that `study` came from."""
    source, folder = source.absolute(), study_folder(study, folder)
    record = planned_record(study, source, folder, now="")
    ledger = Ledger(record.manifest, record.attempts)
    good = [a for a in record.attempts if a.status == "completed" and a.run.role != "warmup"]
    succeeded: defaultdict[StratumKey, list[Attempt]] = defaultdict(list)
    for attempt in good:
        succeeded[attempt.run.model, attempt.run.mode].append(attempt)
    pending, models = ledger.pending, study.model_by_key
    table = study_table(study, good)
    described = dict(zip(models, table.models, strict=True))
    totals = {attempt.run_id: attempt.energy.total for attempt in good}

    reviews, energies = [], {}
    expected = _by_stratum([*(attempt.run for attempt in good), *pending])
    for key in ((model, mode) for model in models for mode in ("solo", "parallel")):
        if key in expected:
            rows = _comparable(table.frame, described[key[0]], succeeded[key])
            reviews.append(review(described[key[0]], expected[key], rows))
            energies[key] = [totals[run_id] for run_id in rows["run_id"]]
    root = folder.resolve()
    return DryRun(
        format=JSON_FORMAT,
        name=study.name,
        path=str(folder),
        planned=len(record.manifest.plan),
        runs=tuple(_command(r, models[r.model], ledger.last(r) + 1, source, root) for r in pending),
        backgrounds=tuple(study.background_by_name.values()),
        strata=tuple(reviews),
        power=POWER,
        confidence=CONFIDENCE,
        forecast=forecast(study, _by_stratum(pending), succeeded, energies),
        warnings=tuple(_warnings(study, source, folder)),
    )


def _by_stratum(runs: Iterable[PlannedRun]) -> dict[StratumKey, list[PlannedRun]]:
    groups: dict[StratumKey, list[PlannedRun]] = {}
    for run in runs:
        groups.setdefault((run.model, run.mode), []).append(run)
    return groups


def _comparable(frame: pd.DataFrame, model: ModelInfo, attempts: list[Attempt]) -> pd.DataFrame:
    """The usable rows of `attempts` whose energy was obtained like that of the latest."""
    usable, _ = select(frame[frame["run_id"].isin([a.run_id for a in attempts])], model)
    groups = [rows for _, rows in strata(usable)]
    return max(groups, key=lambda rows: rows.index.max(), default=usable)


def _command(
    run: PlannedRun, model: Model, number: int, source: Path, root: Path
) -> PlannedCommand:
    call = invocation(model, run.values, root / attempt_folder(run.experiment_id, number))
    return PlannedCommand(
        experiment_id=run.experiment_id,
        config_id=run.config_id,
        model=model.name,
        mode=run.mode,
        background=run.background,
        role=run.role,
        values=run.values,
        command=call.command,
        env=call.env,
        cwd=str(source.parent / model.cwd),
    )


def _warnings(study: Study, source: Path, folder: Path) -> Iterator[str]:
    try:  # a design is often judged on another machine than the one that will run it
        require_usable(folder)
        require_programs(study, source.parent, source)
    except (WattlabError, OSError) as error:
        yield f"The study would not start here: {error}"
    if study.design == "grid" and study.runs is not None:
        yield "A grid runs every combination, whatever `runs` says. `levels` sets its size."
