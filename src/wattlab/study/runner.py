"""Starting or resuming a study."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

from wattlab.errors import WattlabError
from wattlab.recording.checks import require_positive
from wattlab.recording.signals import handling
from wattlab.schema.fields import near, slug
from wattlab.schema.study import Study
from wattlab.schema.study_file import read_study_file
from wattlab.store.study_lock import holding
from wattlab.study.batch import Batch, Progress
from wattlab.study.executors.base import Executor, Note
from wattlab.study.executors.node import STOP_SIGNALS
from wattlab.study.executors.ray_state import require_no_ray_runs
from wattlab.study.executors.slurm import require_no_jobs
from wattlab.study.preflight import design_notes, require_programs
from wattlab.study.result import StudyResult, load_study
from wattlab.study.resume import planned_record, take_over
from wattlab.study.sequence import RunSequence

EXECUTORS = ("local", "slurm", "ray")


def run_study(
    file: Path | str,
    folder: Path | str | None = None,
    *,
    executor: str = "local",
    strict: bool = False,
    watts_per_thread: float | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> StudyResult:
    """Run the study in `file`, or resume it, in `folder` (`runs/NAME` unless given).

    A run that fails is kept, and the study goes on unless run after run fails. After Ctrl-C or
    SIGTERM the result has the runs so far and the status `unfinished`. Raises `WattlabError`
    before the first run for a bad file, a missing program, a folder that holds something else or
    has a runner, or `strict` on a machine that cannot be measured.

    With the `executor` "slurm" or "ray" the nodes check their own programs and sensors, so those
    errors come later, as does one for jobs that are lost again and again.
    """
    study = read_study_file(Path(file))
    return execute(study, Path(file), folder, strict, watts_per_thread, on_progress, executor)


def study_folder(study: Study, folder: Path | str | None) -> Path:
    return Path("runs", slug(study.name)) if folder is None else Path(folder)


def execute(
    study: Study,
    source: Path,
    folder: Path | str | None,
    strict: bool,
    watts_per_thread: float | None,
    on_progress: Callable[[Progress], None] | None,
    executor: str = "local",
) -> StudyResult:
    """`source` is the file that `study` came from."""
    source, folder = source.absolute(), study_folder(study, folder)
    require_positive("watts per thread", watts_per_thread)
    remote = executor != "local"
    now = datetime.now(UTC).isoformat(timespec="seconds")
    batch = Batch(study, folder.resolve(), source.parent, now, strict, watts_per_thread, remote)
    notes: list[str] = []
    say: Note = notes.append
    stop = threading.Event()
    opener = _opener(executor)
    try:
        require_programs(study, source.parent, source)
    except WattlabError as error:
        if not remote:
            raise
        say(f"{error} That is on this machine; the nodes will check for themselves.")
    opening = opener(batch, stop, lambda text: say(text))
    notes += design_notes(study)

    with holding(folder), ExitStack() as stack:
        record = planned_record(study, source, folder, now)
        if executor != "slurm":
            require_no_jobs(batch.folder)
        if executor != "ray":
            require_no_ray_runs(batch.folder)
        engine = stack.enter_context(opening)
        adopted = engine.adopt()
        live = {step.place for task in adopted for step in task.steps}
        ledger = take_over(batch, record, say, live)
        # Between recordings, a request to stop waits until the journal has the last run.
        stack.enter_context(handling(STOP_SIGNALS, lambda _: stop.set()))
        driver = RunSequence(batch, ledger, engine, adopted, stop, on_progress or (lambda _: None))
        say = driver.note
        driver.run(notes)
    return load_study(folder)


def _opener(
    name: str,
) -> Callable[[Batch, threading.Event, Note], AbstractContextManager[Executor]]:
    if name not in EXECUTORS:
        raise WattlabError(
            f"There is no executor {name!r}.{near(name, EXECUTORS)} Use: {', '.join(EXECUTORS)}."
        )
    return import_module(f"wattlab.study.executors.{name}").open_executor  # type: ignore[no-any-return]
