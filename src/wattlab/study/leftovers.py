"""Ending the processes that an earlier runner of a study left behind."""

import contextlib
import time
from pathlib import Path

import psutil

from wattlab.errors import WattlabError
from wattlab.study.batch import STUDY_VARIABLE

KILL_WAIT_S = 30.0


def end_leftovers(folder: Path) -> int:
    """Returns how many there were. Call it only while holding the folder's lock."""
    ended: set[int] = set()
    deadline_s = time.monotonic() + KILL_WAIT_S
    while found := _marked(folder):
        if time.monotonic() > deadline_s:
            raise WattlabError(
                f"Process {found[0].pid}, from an earlier run of this study, will not end, and "
                "would be measured with the next runs. Try again once it is gone."
            )
        for process in found:
            ended.add(process.pid)
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.05)
    return len(ended)


def _marked(folder: Path) -> list[psutil.Process]:
    us = psutil.Process()
    spared = {us.pid, *(parent.pid for parent in us.parents())}
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.pid not in spared and process.environ().get(STUDY_VARIABLE) == str(folder):
                found.append(process)
    return found
