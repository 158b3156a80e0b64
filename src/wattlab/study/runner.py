"""Running a study: one recording after another, each entered in the journal as it ends."""

import os
import shutil
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from wattlab._version import __version__
from wattlab.errors import WattlabError
from wattlab.formats.study_table import study_table
from wattlab.formats.table_csv import write_csv
from wattlab.recording.checks import require_sensors
from wattlab.recording.command import run_command
from wattlab.recording.signals import handling
from wattlab.schema.journal import STUDY_FORMAT, Attempt, PlannedRun, StudyManifest
from wattlab.schema.study import Model, Study, slug
from wattlab.schema.study_file import read_study_file
from wattlab.schema.summary import Summary
from wattlab.store import study as store
from wattlab.study.arguments import invocation
from wattlab.study.design import plan
from wattlab.study.output import last_line, read_metrics
from wattlab.study.result import StudyResult, load_study

# The table is rewritten after each run, unless that would take more than this share of the time.
_TABLE_TIME_SHARE = 0.05


@dataclass(frozen=True)
class Progress:
    """Reported once before the first run, and then after each."""

    folder: Path
    done: int
    planned: int
    remaining_s: float | None = None
    last: Attempt | None = None


@dataclass(frozen=True)
class _Batch:
    study: Study
    folder: Path
    cwd: Path
    started_at: str
    strict: bool
    watts_per_thread: float | None


def run_study(
    file: Path | str,
    folder: Path | str | None = None,
    *,
    strict: bool = False,
    watts_per_thread: float | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> StudyResult:
    """Run the study in `file`, recording it in `folder` (`runs/NAME` unless given).

    A run that fails is kept, and the study goes on. After Ctrl-C or SIGTERM the result has the
    runs so far and the status `unfinished`. Raises `WattlabError` before the first run for a bad
    file, a missing program, a folder in use, or `strict` on a machine that cannot be measured.
    """
    study = read_study_file(Path(file))
    source = Path(file).absolute()
    for model in study.models:
        _require_program(source, model)
    if strict:
        require_sensors()
    runs = plan(study)
    folder = Path("runs", slug(study.name)) if folder is None else Path(folder)
    now = datetime.now(UTC).isoformat(timespec="seconds")
    store.create_study(folder, StudyManifest(STUDY_FORMAT, study, str(source), now, __version__))
    batch = _Batch(study, folder, source.parent, now, strict, watts_per_thread)
    stop = threading.Event()
    try:
        # Between recordings, a request to stop waits until the journal has the last run.
        with handling((signal.SIGINT, signal.SIGTERM), lambda _: stop.set()):
            _run_all(batch, runs, stop, on_progress or (lambda _: None))
    except WattlabError:
        if store.is_study(folder):
            store.release_if_unused(folder)
        raise
    return load_study(folder)


def _require_program(file: Path, model: Model) -> None:
    program = model.command[0]
    if not shutil.which(file.parent / program if os.sep in program else program):
        where = f"from {file.parent}" if os.sep in program else "on PATH"
        raise WattlabError(
            f"{file}: command: {program!r} is not a program that can be run {where}. Give the "
            'program and each argument separately, as in command = ["python", "train.py"].'
        )


def _run_all(
    batch: _Batch, runs: list[PlannedRun], stop: threading.Event, report: Callable[[Progress], None]
) -> None:
    attempts: list[Attempt] = []
    start_s = table_due_s = time.monotonic()
    report(Progress(batch.folder, 0, len(runs)))
    try:
        for done, run in enumerate(runs, 1):
            if stop.is_set():
                break
            attempt = _attempt(batch, run, number=1)
            store.append_attempt(batch.folder, attempt)
            attempts.append(attempt)
            if attempt.status == "interrupted":
                break
            if (now_s := time.monotonic()) >= table_due_s:
                _write_table(batch, attempts)
                table_due_s = now_s + (time.monotonic() - now_s) / _TABLE_TIME_SHARE
            remaining_s = (now_s - start_s) / done * (len(runs) - done)
            report(Progress(batch.folder, done, len(runs), remaining_s, attempt))
    finally:
        if attempts:
            _write_table(batch, attempts)


def _write_table(batch: _Batch, attempts: list[Attempt]) -> None:
    write_csv(study_table(batch.study, attempts), batch.folder / store.TABLE)


def _attempt(batch: _Batch, run: PlannedRun, number: int) -> Attempt:
    model = next(model for model in batch.study.models if model.name == run.model)
    place = store.attempt_folder(run.experiment_id, number)
    run_dir = (batch.folder / place).absolute()
    call = invocation(model, run.values, run_dir)
    summary = run_command(
        call.command,
        run_dir,
        cwd=batch.cwd,
        env=call.env,
        timeout_s=batch.study.timeout_s,
        quiet=True,
        strict=batch.strict,
        watts_per_thread=batch.watts_per_thread,
    )
    log = run_dir / "output.log"
    metrics, problems = read_metrics(log, model.metrics, summary.metrics)
    return Attempt(
        run=run,
        number=number,
        batch=batch.started_at,
        folder=place,
        run_id=summary.run_id,
        host=", ".join(host.machine.name for host in summary.hosts) or None,
        status=summary.status,
        exit_code=summary.exit_code,
        started_at=summary.started_at,
        duration_s=summary.duration_s,
        cpu_time_s=summary.process.cpu_time_s,
        energy=summary.energy,
        watts_per_thread=summary.watts_per_thread,
        gpu_stats=summary.gpu_stats,
        metrics=metrics,
        error=_error(batch.study, summary, log),
        warnings=(*(problems if summary.status == "completed" else ()), *summary.warnings),
    )


def _error(study: Study, summary: Summary, log: Path) -> str | None:
    if summary.status == "completed":
        return None
    if summary.status == "timed_out":
        return f"stopped at the limit of {study.timeout_s:g} s"
    if summary.status == "failed":
        return f"exit status {summary.exit_code}: {last_line(log) or 'no output'}"
    return summary.status
