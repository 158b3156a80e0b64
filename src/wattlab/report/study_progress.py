"""A study's progress on stderr: a line per run, and on a terminal a bar below them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich import progress as bars

from wattlab.report.text import console, labelled, plain, seconds
from wattlab.schema.fields import value_text
from wattlab.schema.journal import Attempt
from wattlab.study.batch import Progress


@contextmanager
def progress_display() -> Iterator[Callable[[Progress], None]]:
    out = console(stderr=True)
    bar = bars.Progress(
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.description}", markup=False),
        console=out,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=1,  # drawing costs energy on the machine that is being measured
    )
    task = bar.add_task("", visible=False)
    warned: set[str] = set()

    def show(progress: Progress) -> None:
        remaining_s = progress.remaining_s
        eta = f"ETA {_roughly(remaining_s)}" if remaining_s else ""
        bar.update(
            task, total=progress.planned, completed=progress.done, description=eta, visible=True
        )
        if progress.last is None:
            over = f", of which {progress.done} are over" if progress.done else ""
            opening = f"Runs planned: {progress.planned}{over}; recorded in {progress.folder}"
            out.print(plain(progress.note or opening))
            return
        count = f"[{progress.done:>{len(str(progress.planned))}}/{progress.planned}]"
        suffix = f"; {eta}" if eta and not out.is_interactive else ""
        out.print(plain(f"{count} {_outcome(progress.last)}{suffix}"))
        for warning in (*progress.last.metric_problems, *progress.last.warnings):
            if warning not in warned:
                warned.add(warning)
                out.print(plain(f"Warning: {warning}"), style="yellow")

    with bar if out.is_interactive else nullcontext():
        yield show


def _roughly(value_s: float) -> str:
    return f"{max(1, round(value_s))} s" if value_s < 120 else seconds(value_s)


def _outcome(attempt: Attempt) -> str:
    values = (f"{name}={value_text(value)}" for name, value in attempt.run.values.items())
    run = " ".join([attempt.run.experiment_id, f"({attempt.run.mode})", *values])
    if attempt.error:
        return f"{run}: {attempt.status.replace('_', ' ')}, {attempt.error}"
    metrics = (f"{name} {v:.4g}" for name, v in attempt.metrics.items() if v is not None)
    figures = ", ".join([seconds(attempt.duration_s), _energy(attempt), *metrics])
    return f"{run}: {figures}"


def _energy(attempt: Attempt) -> str:
    account, machine = attempt.background, attempt.machine_energy
    if account is None or machine is None:
        return labelled(attempt.energy.total)
    state = "included" if account.status == "ok" else account.status
    return f"machine {labelled(machine)}, background {state}"
