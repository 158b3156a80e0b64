"""`wattlab study`"""

from pathlib import Path
from typing import Annotated

import typer

from wattlab.cli.common import JsonFlag, StrictFlag, WattsPerThread
from wattlab.cli.study_common import (
    DryRunFlag,
    ExecutorName,
    StudyFolder,
    exit_unless_done,
    show_dry_run,
    show_result,
)


def study(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The study's TOML file.")],
    output: StudyFolder = None,
    dry_run: DryRunFlag = False,
    executor: ExecutorName = "local",
    strict: StrictFlag = False,
    watts_per_thread: WattsPerThread = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a hyperparameter study, measure every run, and say what drives the energy.

    The same command resumes a study. Example: wattlab study study.toml -o runs/digits
    """
    if dry_run:
        from wattlab.study.dry_run import plan_study

        show_dry_run(plan_study(file, output), as_json)
        return

    from wattlab.report.study_progress import progress_display
    from wattlab.study.runner import run_study

    with progress_display() as show:
        result = run_study(
            file,
            output,
            executor=executor,
            strict=strict,
            watts_per_thread=watts_per_thread,
            on_progress=show,
        )
    show_result(result, as_json)
    exit_unless_done(result)
