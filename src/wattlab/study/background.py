"""Keeping a background load going. Each start has a keeper, so its tree dies with the runner."""

import math
import os
import shutil
import signal
import threading
import time
from array import array
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from wattlab.recording.keeper import Job, Outcome
from wattlab.recording.launch import Launch
from wattlab.schema.study import Background
from wattlab.sensors.process_tree import ProcessTreeSensor
from wattlab.store.layout import RECORD_VARIABLE
from wattlab.study.output import last_line

LOG = "background.log"
FOLDER = "background"
GRACE_S = 3.0
LOOK_S = 0.1
# The least time from one start to the next. It doubles with each crash in a row.
SHORTEST_CYCLE_S = 0.5
LONGEST_CYCLE_S = 8.0


@dataclass
class History:
    """What a load did, on the monotonic clock. Complete once the load has been stopped."""

    t_s: "array[float]" = field(default_factory=lambda: array("d"))
    cpu_s: "array[float]" = field(default_factory=lambda: array("d"))
    """CPU time so far, over all its starts."""
    starts_s: list[float] = field(default_factory=list)
    first_crash: tuple[float, str] | None = None
    stopped_s: float = math.inf

    def note_cpu(self, cpu_s: float) -> None:
        self.t_s.append(time.monotonic())
        self.cpu_s.append(cpu_s)


@contextmanager
def kept_running(
    load: Background, cwd: Path, env: Mapping[str, str], run_dir: Path, stop: threading.Event
) -> Iterator[History]:
    """Enters once the load has warmed up, or `stop` is set. On leaving, its whole tree is gone."""
    command = tuple(word.replace("{run_dir}", str(run_dir / FOLDER)) for word in load.command)
    environ = {**os.environ, **env}
    environ.pop(RECORD_VARIABLE, None)  # its spans belong in no recording of ours
    job = Job(command, os.path.abspath(cwd / load.cwd), environ, None, GRACE_S, True)
    supervisor = _Supervisor(job, run_dir, stop)
    with ThreadPoolExecutor(1) as pool:
        try:
            supervising = pool.submit(supervisor.run)
            while not (supervisor.history.starts_s or supervising.done()):
                time.sleep(0.01)
            if supervising.done():
                supervising.result()
            stop.wait(load.warmup_s)
            yield supervisor.history
        finally:
            supervisor.done.set()
    supervising.result()


class _Supervisor:
    def __init__(self, job: Job, run_dir: Path, stop: threading.Event) -> None:
        self.history = History()
        self.done = threading.Event()
        self._job, self._run_dir, self._stop = job, run_dir, stop

    def run(self) -> None:
        history, cycle_s = self.history, SHORTEST_CYCLE_S
        history.note_cpu(0.0)
        while not self._is_over():
            began_s = time.monotonic()
            outcome = self._run_once()
            if outcome.stopped:  # by us, or by a signal to the whole process group
                break
            if outcome.exit_code == 0:
                cycle_s = SHORTEST_CYCLE_S
            else:
                history.first_crash = history.first_crash or (history.t_s[-1], self._why(outcome))
                cycle_s = min(2 * cycle_s, LONGEST_CYCLE_S)
            self.done.wait(began_s + cycle_s - time.monotonic())
        history.stopped_s = min(history.stopped_s, time.monotonic())
        history.note_cpu(history.cpu_s[-1])

    def _is_over(self) -> bool:
        return self.done.is_set() or self._stop.is_set()

    def _run_once(self) -> Outcome:
        history, before_s = self.history, self.history.cpu_s[-1]
        # A script that found its last checkpoint here would have nothing left to do.
        shutil.rmtree(self._run_dir / FOLDER, ignore_errors=True)
        with suppress(OSError):  # a load that needs the folder will crash, and say so
            (self._run_dir / FOLDER).mkdir()
            (self._run_dir / LOG).touch()
        with closing(Launch(quiet=True)) as launch:
            launch.prepare(self._run_dir / LOG)
            try:
                tree = ProcessTreeSensor(launch.pid, count_root=False)
            except psutil.Error:
                return Outcome(None, "interrupted")
            history.note_cpu(before_s)
            launch.start(self._job)
            history.starts_s.append(time.monotonic())
            while not launch.has_ended(LOOK_S):
                history.note_cpu(before_s + tree.read()[0])
                if self._is_over():
                    history.stopped_s = time.monotonic()
                    launch.signal(signal.SIGTERM)
                    break
            outcome = launch.wait()
            history.note_cpu(max(history.cpu_s[-1], before_s + (outcome.cpu_time_s or 0.0)))
        return outcome

    def _why(self, outcome: Outcome) -> str:
        if outcome.error:
            return f"cannot run {self._job.command[0]!r}: {outcome.error}"
        return f"exit status {outcome.exit_code}: {last_line(self._run_dir / LOG) or 'no output'}"
