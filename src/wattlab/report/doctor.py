"""The doctor's findings in the terminal."""

from wattlab.recording.doctor import Checkup
from wattlab.report.text import columns, plain

MEANINGS = {
    "counter": "measured, from the hardware's energy counter",
    "apportioned": "measured, from the hardware's energy counter",
    "integrated": "measured, by integrating power readings",
    "estimated": "estimated from the job's CPU time, not measured",
    "unavailable": "unavailable",
}


def describe_checkup(checkup: Checkup) -> str:
    rows = []
    for check in checkup.sensors:
        rows.append(("works" if check.works else "no", check.source, check.detail))
        if check.fix:
            rows.append(("", "", f"Fix: {check.fix}"))
    methods = [(part.upper(), MEANINGS[method]) for part, method in checkup.methods.items()]
    lines = ["Sensors", *columns(rows), "", "Energy on this machine", *columns(methods)]
    return plain("\n".join([*lines, *(f"Warning: {warning}" for warning in checkup.warnings)]))
