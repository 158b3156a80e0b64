"""`wattlab doctor`"""

from wattlab.cli.common import JsonFlag, print_json


def doctor(as_json: JsonFlag = False) -> None:
    """Say what this machine can measure, and how to fix what it cannot.

    Example: wattlab doctor
    """
    from wattlab.recording.doctor import doctor as examine
    from wattlab.report.doctor import describe_checkup

    checkup = examine()
    if as_json:
        print_json(checkup)
    else:
        print(describe_checkup(checkup))
