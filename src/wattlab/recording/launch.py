"""The caller's side of the keeper: one command, with its output relayed."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from wattlab.errors import WattlabError
from wattlab.recording.helper import start_helper
from wattlab.recording.keeper import Job, Outcome
from wattlab.recording.relay import Relay

# A signal that another thread took is handled only once the main thread runs again.
WAKE_S = 0.25


def check_command(command: Sequence[str], cwd: str, env: Mapping[str, str]) -> None:
    if isinstance(command, str) or not command:
        raise WattlabError("Give the command as a list of words, such as `python train.py`.")
    command = [os.fspath(word) for word in command]
    if any("\0" in word for word in (*command, *env, *env.values())):
        raise WattlabError("A command and its environment cannot hold a NUL character. Remove it.")
    if not os.path.isdir(cwd):
        raise WattlabError(f"The command's folder {cwd} does not exist. Check the path.")
    program = command[0]
    if os.sep in program:
        program = os.path.join(cwd, program)
    folders = [os.path.join(cwd, folder) for folder in os.get_exec_path(env)]
    if shutil.which(program, path=os.pathsep.join(folders)):
        return
    if os.path.isfile(os.path.join(cwd, program)):
        fix = "Put its interpreter first, or make it executable and give its path, as in ./name."
    elif " " in command[0]:
        fix = "No shell is used: give each word separately, or use `sh -c '...'`."
    else:
        fix = "Check the spelling and PATH."
    raise WattlabError(f"Cannot run {command[0]!r}: no such program. {fix}")


class Launch:
    """A keeper that waits for its job. Closing it kills the job, if that is still running."""

    def __init__(self, *, quiet: bool) -> None:
        self.relay = Relay(quiet=quiet)
        self._process, self._connection = start_helper(
            "wattlab.recording.keeper",
            pass_fds=() if quiet else _inherited_fds(),
            stdin=subprocess.DEVNULL if quiet else None,
            stdout=self.relay.stdout,
            stderr=self.relay.stderr,
        )
        self.relay.hand_over()
        self.pid = self._process.pid

    def prepare(self, log: Path) -> None:
        """Returns when `start` can take effect at once."""
        self.relay.start(log)
        with contextlib.suppress(EOFError, OSError):
            self._connection.recv()

    def start(self, job: Job) -> None:
        self._send(job)

    def signal(self, signum: int) -> None:
        self._send(signum)

    def has_ended(self, wait_s: float = 0.0) -> bool:
        return self._connection.poll(wait_s)

    def wait(self) -> Outcome:
        try:
            while not self.has_ended(WAKE_S):
                pass
            outcome: Outcome = self._connection.recv()
        except (EOFError, OSError):  # the keeper was killed
            return Outcome(None, "interrupted")
        return outcome

    def close(self) -> None:
        self._connection.close()
        self._process.wait()
        self.relay.close()

    def _send(self, message: Job | int) -> None:
        with contextlib.suppress(OSError):
            self._connection.send(message)


def _inherited_fds() -> list[int]:
    """Descriptors that were meant for the job, as from `<(...)` or make's job server."""
    fds = []
    for fd in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):
            if fd > 2 and os.get_inheritable(fd):
                fds.append(fd)
    return fds
