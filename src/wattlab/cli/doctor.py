"""`wattlab doctor`"""

from typing import Annotated

import typer

from wattlab.cli.common import JsonFlag, print_json


def doctor(
    validate: Annotated[
        bool, typer.Option("--validate", help="Also run a 10 s load, and compare the methods.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Say what this machine can measure, and how to fix what it cannot.

    Example: wattlab doctor --validate
    """
    from wattlab.recording.doctor import doctor as examine
    from wattlab.report.doctor import describe_checkup

    checkup = examine(validate=validate)
    if as_json:
        print_json(checkup)
    else:
        print(describe_checkup(checkup))
