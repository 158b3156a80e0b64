"""Opening a session's folder, whether the session ended, is going on, or was killed."""

import json
from pathlib import Path

from pydantic import TypeAdapter

from wattlab.errors import WattlabError
from wattlab.store.documents import MAX_DOCUMENT_BYTES, read_document, to_json
from wattlab.tokens.files import JOURNAL, REPORT
from wattlab.tokens.records import TOKENS_FORMAT, Interaction, TokenReport
from wattlab.tokens.summary import make_report


def is_session(path: Path) -> bool:
    return (path / REPORT).is_file() or (path.name == REPORT and path.is_file())


def load_tokens(path: Path | str) -> TokenReport:
    """The report in a `TokenMonitor`'s folder, with every interaction that had ended."""
    path = Path(path)
    file = path if path.is_file() else path / REPORT
    report = read_document(file, TokenReport, TOKENS_FORMAT)
    try:
        if not report.finished:
            later = _journal(file.with_name(JOURNAL), skip=len(report.interactions))
            report = make_report(report, [*report.interactions, *later], finished=False)
        to_json(report, indent=None)  # refuses what is not a finite number
    except (ValueError, ArithmeticError, RecursionError) as error:
        problem = str(error).partition("\n")[0]
        raise WattlabError(
            f"The record in {file.parent} is damaged ({problem}). Restore it from a copy."
        ) from error
    return report


def _journal(path: Path, skip: int) -> list[Interaction]:
    try:
        if path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise WattlabError(f"{path} is larger than {MAX_DOCUMENT_BYTES >> 20} MiB. Split it.")
        lines = path.read_bytes().split(b"\n")[skip:-1]  # a last line may be unfinished
    except FileNotFoundError:
        return []
    except OSError as error:
        raise WattlabError(f"Cannot read {path}: {error.strerror}.") from error
    return TypeAdapter(list[Interaction]).validate_python([json.loads(line) for line in lines])
