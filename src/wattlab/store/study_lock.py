"""One runner at a time in a study's folder."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from wattlab.errors import WattlabError
from wattlab.schema.record import ProcessId
from wattlab.store.documents import read_document, write_document
from wattlab.store.liveness import identify, is_alive
from wattlab.store.study import JOURNAL, MANIFEST, is_study

LOCK = "lock"
RUNNER = "runner.json"


@dataclass(frozen=True)
class Runner:
    host: str
    process: ProcessId


@contextlib.contextmanager
def holding(folder: Path) -> Iterator[None]:
    """The kernel drops the lock when its holder dies, so a stale one cannot exist."""
    with contextlib.ExitStack() as stack:
        try:
            require_usable(folder)
            folder.mkdir(parents=True, exist_ok=True)
            if not _lock(stack.enter_context((folder / LOCK).open("a")).fileno(), folder):
                raise _in_use(folder)
            write_document(folder / RUNNER, Runner(os.uname().nodename, identify(os.getpid())))
        except OSError as error:
            raise WattlabError(
                f"Cannot write to {folder}: {error.strerror}. Choose another folder with -o."
            ) from error
        stack.callback((folder / RUNNER).unlink, missing_ok=True)
        yield


def is_running(folder: Path) -> bool:
    """Only a runner on this host can be seen."""
    runner = _runner(folder)
    return runner is not None and bool(is_alive(runner.process))


def require_usable(folder: Path) -> None:
    """A study, nothing, or what a runner had written when it died before its first run."""
    if not folder.exists() or is_study(folder):
        return
    ours = (LOCK, RUNNER, f".{RUNNER}.", f".{MANIFEST}.", JOURNAL)
    if not folder.is_dir() or any(
        not entry.name.startswith(ours) or (entry.name == JOURNAL and entry.stat().st_size)
        for entry in folder.iterdir()
    ):
        raise WattlabError(
            f"{folder} is neither a study nor an empty folder, and wattlab overwrites nothing. "
            "Choose another folder with -o."
        )


def _lock(fd: int, folder: Path) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:  # some cluster file systems have no locks
        if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
        return not is_running(folder)
    return True


def _runner(folder: Path) -> Runner | None:
    try:
        return read_document(folder / RUNNER, Runner)
    except WattlabError:
        return None


def _in_use(folder: Path) -> WattlabError:
    runner = _runner(folder)
    who = f" (process {runner.process.pid} on {runner.host})" if runner else ""
    return WattlabError(
        f"Another wattlab is already running the study in {folder}{who}. Follow it with "
        f"`wattlab show {folder}`, or stop it first."
    )
