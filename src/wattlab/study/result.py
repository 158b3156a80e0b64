"""A study's results, worked out from its folder."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from wattlab.analysis.effects import Effects, estimate_effects
from wattlab.formats.study_table import study_table
from wattlab.schema.journal import Attempt
from wattlab.schema.table import RunTable
from wattlab.store.study import JOURNAL, read_study


@dataclass(frozen=True)
class StudyResult:
    name: str
    path: Path
    status: Literal["completed", "unfinished"]
    """`completed` once every planned run has ended, well or badly, without being interrupted."""
    planned: int
    attempts: tuple[Attempt, ...]
    table: RunTable
    effects: Effects
    warnings: tuple[str, ...]

    @property
    def succeeded(self) -> int:
        return sum(attempt.status == "completed" for attempt in self.attempts)


def load_study(folder: Path | str) -> StudyResult:
    """The results of a study that has finished, was stopped, or is still running."""
    folder = Path(folder)
    record = read_study(folder)
    study, attempts = record.manifest.study, record.attempts
    ended = {a.run.experiment_id for a in attempts if a.status != "interrupted"}
    counts = Counter(warning for attempt in attempts for warning in attempt.warnings)
    warnings = [f"{text} ({n} of {len(attempts)} runs)" for text, n in counts.most_common()]
    if record.cut_short:
        warnings.insert(0, f"The last line of {JOURNAL} is unfinished, so its run is left out.")
    table = study_table(study, attempts)
    return StudyResult(
        name=study.name,
        path=folder,
        status="completed" if len(ended) >= study.planned else "unfinished",
        planned=study.planned,
        attempts=attempts,
        table=table,
        effects=estimate_effects(table),
        warnings=tuple(warnings),
    )
