"""Making a study's remaining runs one after another, each entered in the journal as it ends."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from wattlab.recording.probe import Probe
from wattlab.schema.journal import Attempt, PlannedRun
from wattlab.store import study as store
from wattlab.study.attempt import Start, make_attempt
from wattlab.study.batch import Batch, Progress
from wattlab.study.exports import export_attempts, export_study
from wattlab.study.ledger import Ledger
from wattlab.study.settle import settle

# The table is rewritten after each run, unless that would take more than this share of the time.
_TABLE_TIME_SHARE = 0.05


class RunSequence:
    def __init__(
        self,
        batch: Batch,
        ledger: Ledger,
        probe: Probe | None,
        stop: threading.Event,
        on_progress: Callable[[Progress], None],
    ) -> None:
        self._batch, self._ledger, self._probe = batch, ledger, probe
        self._stop, self._on_progress = stop, on_progress
        self._pending = ledger.pending
        self._done_before = ledger.done
        self._began_s = self._table_due_s = self._cool_at_s = time.monotonic()

    def run(self, notes: Sequence[str]) -> None:
        self._report()
        for note in notes:
            self._report(note=note)
        try:
            export_attempts(self._batch, self._ledger.attempts)
            for run in self._warmups():
                self._attempt(run)
            self._began_s = time.monotonic()
            for run in self._pending:
                while not (self._ledger.is_over(run) or self._stop.is_set()):
                    self._attempt(run)
                if self._stop.is_set() or self._ledger.keeps_failing(run.model):
                    break
        finally:
            if self._ledger.attempts:
                export_study(self._batch, self._ledger.attempts)

    def _warmups(self) -> Iterator[PlannedRun]:
        """Each model's next configuration, alone, whenever a runner starts."""
        first = {run.model: run for run in reversed(self._pending)}
        for model, run in first.items():
            alone = replace(run, mode="solo", background=None, role="warmup")
            for _ in range(self._batch.study.warmup_runs):
                if not self._stop.is_set():
                    yield replace(alone, experiment_id=f"{model}-warmup")

    def _attempt(self, run: PlannedRun) -> None:
        batch, stop = self._batch, self._stop
        stop.wait(self._cool_at_s - time.monotonic())
        conditions = settle(batch.study, self._probe, stop, lambda note: self._report(note=note))
        if stop.is_set():
            return
        number = store.next_attempt_number(batch.folder, run.experiment_id, self._ledger.last(run))
        attempt = make_attempt(batch, Start(run, number, batch.started_at, conditions), stop)
        if attempt is None:
            return
        self._cool_at_s = time.monotonic() + batch.study.cooldown_s
        store.append_attempt(batch.folder, attempt)
        self._ledger.add(attempt)
        export_attempts(batch, [attempt])
        if attempt.status == "interrupted":
            stop.set()
        elif run is not self._pending[-1] and (now_s := time.monotonic()) >= self._table_due_s:
            export_study(batch, self._ledger.attempts)
            self._table_due_s = now_s + (time.monotonic() - now_s) / _TABLE_TIME_SHARE
        self._report(last=attempt)

    def _report(self, last: Attempt | None = None, note: str | None = None) -> None:
        done, planned = self._ledger.done, self._done_before + len(self._pending)
        made = done - self._done_before
        left_s = (time.monotonic() - self._began_s) / made * (planned - done) if made else None
        self._on_progress(Progress(self._batch.folder, done, planned, left_s, last, note))
