"""`wattlab run`"""

import contextlib
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from wattlab.cli.common import StrictFlag, WattsPerThread
from wattlab.errors import WattlabError
from wattlab.schema.summary import Summary

TIMED_OUT = 124  # as timeout(1) has it
INTERRUPTED = 128 + signal.SIGINT


def run(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND...", show_default=False)
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="Where to record; by default in wattlab-runs/."
        ),
    ] = None,
    pid: Annotated[
        int | None, typer.Option(help="Measure this running process instead of a command.")
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Stop after this long, with exit 124.")
    ] = None,
    grace: Annotated[
        float,
        typer.Option(metavar="SECONDS", help="How long a job that is told to stop may take."),
    ] = 10.0,
    baseline: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", help="Record the idle machine first, for energy above idle."
        ),
    ] = None,
    strict: StrictFlag = False,
    watts_per_thread: WattsPerThread = None,
) -> None:
    """Measure the energy of a command.

    Example: wattlab run -o runs/first -- python train.py --epochs 3
    """
    from wattlab.recording.attach import attach
    from wattlab.recording.command import run_command
    from wattlab.report.run import describe_run

    if pid is not None and not command:
        if baseline is not None:
            raise WattlabError("--baseline needs an idle machine, so it cannot go with --pid.")
        summary = attach(
            pid, output, timeout_s=timeout, strict=strict, watts_per_thread=watts_per_thread
        )
    elif command and pid is None:
        summary = run_command(
            command,
            output,
            timeout_s=timeout,
            grace_s=grace,
            baseline_s=baseline,
            strict=strict,
            watts_per_thread=watts_per_thread,
        )
    else:
        raise WattlabError("Give either a command, as in `wattlab run -- sleep 5`, or --pid.")
    if sys.stderr:
        with contextlib.suppress(OSError):  # a closed or full stderr must not change the status
            os.write(2, f"\n{describe_run(summary, full=False)}\n".encode())
    _leave(summary)


def _leave(summary: Summary) -> None:
    code = summary.exit_code
    if summary.status == "timed_out":
        code = TIMED_OUT
    elif code is None:
        code = INTERRUPTED if summary.status == "interrupted" else 0
    if summary.status == "interrupted" and code == INTERRUPTED and _in_foreground():
        # A shell breaks out of a loop only if its child died of the Ctrl-C.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    raise typer.Exit(code)


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
