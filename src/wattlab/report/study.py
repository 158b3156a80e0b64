"""A study's results, for a terminal and as JSON."""

from collections import Counter
from typing import Any

from wattlab.report.effects import effects_lines
from wattlab.report.parallel import parallel_lines
from wattlab.report.text import console, plain, seconds
from wattlab.store.study import TABLE
from wattlab.study.result import StudyResult

JSON_FORMAT = 1
_MAX_WARNINGS = 10


def study_document(result: StudyResult) -> dict[str, Any]:
    table = result.path / TABLE
    return {
        "format": JSON_FORMAT,
        "name": result.name,
        "path": str(result.path),
        "status": result.status,
        "planned": result.planned,
        "attempts": len(result.attempts),
        "succeeded": result.succeeded,
        "table": str(table) if table.exists() else None,
        "warnings": result.warnings,
        "effects": result.effects,
        "parallel": result.parallel,
    }


def print_study(result: StudyResult) -> None:
    out = console()
    for line in _overview(result) + effects_lines(result.effects) + parallel_lines(result.parallel):
        out.print(
            plain(line), style="bold" if line.startswith(("What drives", "Parallel runs")) else None
        )


def _overview(result: StudyResult) -> list[str]:
    failures = [attempt for attempt in result.attempts if attempt.status != "completed"]
    counts = Counter(attempt.status.replace("_", " ") for attempt in failures)
    others = "".join(f"; attempts {status}: {count}" for status, count in counts.items())
    total_s = sum(attempt.duration_s for attempt in result.attempts)
    lines = [
        f"Study {result.name} ({result.status}): {result.succeeded} of {result.planned} runs "
        f"succeeded{others}; {seconds(total_s)} of run time."
    ]
    if (result.path / TABLE).exists():
        lines.append(f"Run table: {result.path / TABLE}")
    if last := next((a for a in reversed(failures) if a.status != "interrupted"), None):
        lines.append(f"Last failure: {last.error} (see {result.path / last.folder}/output.log)")
    if result.status == "failing":
        lines.append(
            "The study stopped because run after run failed (`max_failures`). Fix the cause; the "
            "same command then makes those runs again and carries on."
        )
    elif result.status == "unfinished":
        lines.append("The command that started the study resumes it.")
    lines += [f"Warning: {warning}" for warning in result.warnings[:_MAX_WARNINGS]]
    if (more := len(result.warnings) - _MAX_WARNINGS) > 0:
        lines.append(f"… and {more} more warnings, which --json lists.")
    return lines
