"""Which runs are over, and which models keep failing."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from wattlab.schema.journal import Attempt, PlannedRun, StudyManifest


class Ledger:
    """A run is over once it has succeeded or used up its retries. Interruptions cost no retry."""

    def __init__(self, manifest: StudyManifest, attempts: Iterable[Attempt]) -> None:
        self.attempts: list[Attempt] = []
        self._manifest = manifest
        self._excused = set(manifest.excused)
        self._failures: Counter[str] = Counter()
        self._numbers: Counter[str] = Counter()
        self._over: set[str] = set()
        self._working: set[str] = set()
        self._streaks: defaultdict[str, list[Attempt]] = defaultdict(list)
        for attempt in attempts:
            self.add(attempt)

    @property
    def done(self) -> int:
        return len(self._over)

    @property
    def pending(self) -> list[PlannedRun]:
        return [run for run in self._manifest.plan if not self.is_over(run)]

    def is_over(self, run: PlannedRun) -> bool:
        return run.experiment_id in self._over

    def last(self, run: PlannedRun) -> int:
        """The number of its latest attempt, or 0."""
        return self._numbers[run.experiment_id]

    def add(self, attempt: Attempt) -> None:
        self.attempts.append(attempt)
        run = attempt.run
        self._numbers[run.experiment_id] = max(attempt.number, self.last(run))
        if run.role == "warmup" or attempt.status == "interrupted":
            return
        if attempt.status == "completed":
            self._over.add(run.experiment_id)
            self._working.add(run.model)
            self._streaks[run.model].clear()
        elif attempt.run_id not in self._excused:
            self._streaks[run.model].append(attempt)
            self._failures[run.experiment_id] += 1
            if self._failures[run.experiment_id] > self._manifest.study.retries:
                self._over.add(run.experiment_id)

    def keeps_failing(self, model: str) -> bool:
        failed = {a.run.experiment_id for a in self._streaks[model] if self.is_over(a.run)}
        return len(failed) >= self._manifest.study.max_failures

    def excusable(self) -> list[str]:
        """Ids of the failures that point at the script or the machine, not at a configuration."""
        return [
            attempt.run_id
            for model, streak in self._streaks.items()
            if model not in self._working or self.keeps_failing(model)
            for attempt in streak
        ]
