"""`wattlab study`, and `wattlab show` for a study's folder."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wattlab.cli.common import JsonFlag, StrictFlag, WattsPerThread, print_json

if TYPE_CHECKING:
    from wattlab.study.result import StudyResult

_EXIT_INTERRUPTED = 130


def study(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The study's TOML file.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="Its folder.", show_default="runs/NAME"),
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Print the commands and judge the design; run nothing."),
    ] = False,
    strict: StrictFlag = False,
    watts_per_thread: WattsPerThread = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a hyperparameter study, measure every run, and say what drives the energy.

    The same command resumes a study. Example: wattlab study study.toml -o runs/digits
    """
    if dry_run:
        _print_plan(file, output, as_json)
        return

    from wattlab.report.study_progress import progress_display
    from wattlab.study.runner import run_study

    with progress_display() as show:
        result = run_study(
            file, output, strict=strict, watts_per_thread=watts_per_thread, on_progress=show
        )
    _print(result, as_json)
    if result.status == "unfinished":
        raise typer.Exit(_EXIT_INTERRUPTED)
    if result.status == "failing" or not result.succeeded:
        raise typer.Exit(1)


def _print_plan(file: Path, output: Path | None, as_json: bool) -> None:
    from wattlab.report.dry_run import print_dry_run
    from wattlab.study.dry_run import plan_study

    (print_json if as_json else print_dry_run)(plan_study(file, output))


def show_study(path: Path, as_json: bool) -> None:
    from wattlab.study.result import load_study

    _print(load_study(path), as_json)


def _print(result: "StudyResult", as_json: bool) -> None:
    from wattlab.report.study import print_study, study_document

    if as_json:
        print_json(study_document(result))
    else:
        print_study(result)
