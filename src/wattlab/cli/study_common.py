"""The options, output and exit status that `study` and `mutate` share."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wattlab.cli.common import print_json

if TYPE_CHECKING:
    from wattlab.study.dry_run import DryRun
    from wattlab.study.result import StudyResult

_EXIT_INTERRUPTED = 130

StudyFolder = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="DIR", help="The study's folder.", show_default="runs/NAME"
    ),
]
ExecutorName = Annotated[
    str, typer.Option("--executor", metavar="local|slurm|ray", help="Where the runs are made.")
]
DryRunFlag = Annotated[
    bool, typer.Option("--dry-run", help="Print the commands and judge the design; run nothing.")
]


def show_dry_run(judged: "DryRun", as_json: bool, extra: Mapping[str, Any] | None = None) -> None:
    from wattlab.report.dry_run import print_dry_run

    if as_json:
        backgrounds = [background.model_dump() for background in judged.backgrounds]
        print_json({**vars(judged), "backgrounds": backgrounds, **(extra or {})})
    else:
        print_dry_run(judged)


def show_result(
    result: "StudyResult", as_json: bool, extra: Mapping[str, Any] | None = None
) -> None:
    from wattlab.report.study import print_study, study_document

    if as_json:
        print_json({**study_document(result), **(extra or {})})
    else:
        print_study(result)


def exit_unless_done(result: "StudyResult") -> None:
    if result.status == "unfinished":
        raise typer.Exit(_EXIT_INTERRUPTED)
    if result.status == "failing" or not result.succeeded:
        raise typer.Exit(1)
