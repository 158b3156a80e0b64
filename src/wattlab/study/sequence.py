"""The driver: it hands a study's remaining runs to an executor, and enters each as it ends."""

import threading
import time
from collections.abc import Callable, Sequence

from wattlab.errors import WattlabError
from wattlab.schema.journal import Attempt
from wattlab.store import study as store
from wattlab.study.backlog import Backlog
from wattlab.study.batch import Batch, Progress
from wattlab.study.executors.base import Ended, Executor, Task
from wattlab.study.exports import export_attempts, export_study
from wattlab.study.ledger import Ledger
from wattlab.study.resume import recover

# The table is rewritten after each run, unless that would take more than this share of the time.
_TABLE_TIME_SHARE = 0.05


class RunSequence:
    def __init__(
        self,
        batch: Batch,
        ledger: Ledger,
        executor: Executor,
        adopted: Sequence[Task],
        stop: threading.Event,
        on_progress: Callable[[Progress], None],
    ) -> None:
        self._batch, self._ledger, self._executor = batch, ledger, executor
        self._stop, self._on_progress = stop, on_progress
        self._backlog = Backlog(batch, ledger, adopted)
        self._entered = {attempt.folder for attempt in ledger.attempts}
        self._said: set[str] = set()
        self._done_before = ledger.done
        self._planned = ledger.done + len(ledger.pending)
        self._began_s = self._table_due_s = time.monotonic()

    def run(self, notes: Sequence[str]) -> None:
        self._report()
        for note in notes:
            self.note(note)
        try:
            export_attempts(self._batch, self._ledger.attempts)
            self._drive()
        finally:
            if self._backlog.under_way and (farewell := self._executor.farewell()):
                self.note(farewell)
            if self._ledger.attempts:
                export_study(self._batch, self._ledger.attempts)
        if (error := self._backlog.error) and not self._stop.is_set():
            raise WattlabError(f"{error}\nNo finished run is lost; the same command carries on.")

    def note(self, text: str) -> None:
        self._report(note=text)

    def _drive(self) -> None:
        backlog, executor = self._backlog, self._executor
        halted = False
        while not self._stop.is_set():
            was_halted, halted = halted, backlog.halted
            if not halted and (tasks := backlog.take(executor.slots)):
                executor.submit(tasks)
            if not backlog.under_way:
                return
            if halted and not was_halted:
                why = backlog.error or "Run after run has failed."
                self.note(f"{why} Dropping the queued jobs, and waiting for the running ones.")
                executor.withdraw()
            for ended in executor.wait():
                self._close(ended)

    def _close(self, ended: Ended) -> None:
        for note in ended.report.notes:
            if note not in self._said:
                self._said.add(note)
                self.note(note)
        attempts: Sequence[Attempt] | None = ended.attempts
        if attempts is None:
            places = [step.place for step in ended.task.steps if step.place not in self._entered]
            attempts = recover(self._batch, places, self.note)
        for attempt in attempts:
            store.append_attempt(self._batch.folder, attempt)
            self._entered.add(attempt.folder)
            self._ledger.add(attempt)
            export_attempts(self._batch, [attempt])
            if attempt.run.role == "warmup" and not self._batch.remote:
                self._began_s = time.monotonic()
            self._refresh_table()
            self._report(last=attempt)
        if loss := self._backlog.close(ended, attempts):
            self.note(loss)

    def _refresh_table(self) -> None:
        if self._ledger.done < self._planned and (now_s := time.monotonic()) >= self._table_due_s:
            export_study(self._batch, self._ledger.attempts)
            self._table_due_s = now_s + (time.monotonic() - now_s) / _TABLE_TIME_SHARE

    def _report(self, last: Attempt | None = None, note: str | None = None) -> None:
        done, planned = self._ledger.done, self._planned
        made = done - self._done_before
        left_s = (time.monotonic() - self._began_s) / made * (planned - done) if made else None
        self._on_progress(Progress(self._batch.folder, done, planned, left_s, last, note))
