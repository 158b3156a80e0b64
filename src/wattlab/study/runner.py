"""Starting or resuming a study."""

import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path

from wattlab.recording.checks import find_sensors, require_measured, require_positive
from wattlab.recording.probe import Probe
from wattlab.recording.signals import handling
from wattlab.schema.fields import slug
from wattlab.schema.study import Study
from wattlab.schema.study_file import read_study_file
from wattlab.store.study_lock import holding
from wattlab.study.batch import Batch, Progress
from wattlab.study.governor import check_governor, governor_set
from wattlab.study.preflight import design_notes, has_gpu, machine_notes, require_programs
from wattlab.study.result import StudyResult, load_study
from wattlab.study.resume import planned_record, take_over
from wattlab.study.sequence import RunSequence


def run_study(
    file: Path | str,
    folder: Path | str | None = None,
    *,
    strict: bool = False,
    watts_per_thread: float | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> StudyResult:
    """Run the study in `file`, or resume it, in `folder` (`runs/NAME` unless given).

    A run that fails is kept, and the study goes on unless run after run fails. After Ctrl-C or
    SIGTERM the result has the runs so far and the status `unfinished`. Raises `WattlabError`
    before the first run for a bad file, a missing program, a folder that holds something else or
    has a runner, or `strict` on a machine that cannot be measured.
    """
    study = read_study_file(Path(file))
    return execute(study, Path(file), folder, strict, watts_per_thread, on_progress)


def study_folder(study: Study, folder: Path | str | None) -> Path:
    return Path("runs", slug(study.name)) if folder is None else Path(folder)


def execute(
    study: Study,
    source: Path,
    folder: Path | str | None,
    strict: bool,
    watts_per_thread: float | None,
    on_progress: Callable[[Progress], None] | None,
) -> StudyResult:
    """`source` is the file that `study` came from."""
    source, folder = source.absolute(), study_folder(study, folder)
    require_positive("watts per thread", watts_per_thread)
    require_programs(study, source.parent, source)
    if study.governor is not None:
        check_governor(study.governor)
    inventory = find_sensors()
    if strict:
        require_measured(inventory)
    now = datetime.now(UTC).isoformat(timespec="seconds")
    batch = Batch(study, folder.resolve(), source.parent, now, strict, watts_per_thread)
    notes = [*machine_notes(study, inventory), *design_notes(study)]
    stop = threading.Event()

    with holding(folder), ExitStack() as stack:
        ledger = take_over(batch, planned_record(study, source, folder, now), notes.append)
        # Between recordings, a request to stop waits until the journal has the last run.
        signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        stack.enter_context(handling(signals, lambda _: stop.set()))
        stack.enter_context(governor_set(study.governor, batch.folder))
        probe = stack.enter_context(closing(Probe())) if has_gpu(inventory) else None
        RunSequence(batch, ledger, probe, stop, on_progress or (lambda _: None)).run(notes)
    return load_study(folder)
