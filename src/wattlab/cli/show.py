"""`wattlab show`"""

from pathlib import Path
from typing import Annotated

import typer

from wattlab.cli.common import JsonFlag, print_json


def show(
    path: Annotated[Path, typer.Argument(help="The folder of a run or a study.")],
    as_json: JsonFlag = False,
    rebuild: Annotated[
        bool,
        typer.Option("--rebuild", help="Work a run's summary out again from its readings."),
    ] = False,
) -> None:
    """Summarise a run or a study, finished or not.

    Example: wattlab show runs/first --json
    """
    from wattlab.cli.study import show_study
    from wattlab.recording.results import load
    from wattlab.report.run import describe_run
    from wattlab.store.study import is_study

    if is_study(path):
        show_study(path, as_json)
    elif as_json:
        print_json(load(path, rebuild=rebuild))
    else:
        print(describe_run(load(path, rebuild=rebuild), full=True))
