"""A study's folder: `study.json`, an append-only journal, and a recording per attempt."""

import os
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from wattlab.errors import WattlabError
from wattlab.schema.journal import STUDY_FORMAT, Attempt, StudyManifest
from wattlab.store.documents import read_document, to_json, write_document

MANIFEST = "study.json"
JOURNAL = "journal.jsonl"
TABLE = "runs.csv"
RUNS = "runs"


@dataclass(frozen=True)
class StudyRecord:
    manifest: StudyManifest
    attempts: tuple[Attempt, ...]
    cut_short: bool = False
    """The journal ends in an unfinished line, which is not among `attempts`."""


def is_study(path: Path | str) -> bool:
    return os.path.isfile(Path(path) / MANIFEST)


def attempt_folder(experiment_id: str, number: int) -> str:
    return f"{RUNS}/{experiment_id}.{number}"


def create_study(folder: Path, manifest: StudyManifest) -> None:
    """Claim `folder`, which must be absent or empty. Of two claims at once, one wins."""
    document = {**vars(manifest), "study": manifest.study.model_dump(exclude_none=True)}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise FileExistsError
        (folder / JOURNAL).touch(exist_ok=False)
        write_document(folder / MANIFEST, document)
    except FileExistsError as error:
        holds = "already holds a study" if is_study(folder) else "is not an empty folder"
        raise WattlabError(
            f"{folder} {holds}, and wattlab overwrites nothing. Choose another folder with -o."
        ) from error
    except OSError as error:
        raise WattlabError(
            f"Cannot write to {folder}: {error.strerror}. Choose another folder with -o."
        ) from error


def release_if_unused(folder: Path) -> None:
    """Empty the folder of a study that never started a run, so that it can be claimed again."""
    if {entry.name for entry in folder.iterdir()} == {MANIFEST, JOURNAL}:
        (folder / MANIFEST).unlink()
        (folder / JOURNAL).unlink()


def append_attempt(folder: Path, attempt: Attempt) -> None:
    try:
        with (folder / JOURNAL).open("a", encoding="ascii") as journal:
            journal.write(to_json(attempt, indent=None) + "\n")
            journal.flush()
            os.fsync(journal.fileno())
    except OSError as error:
        raise WattlabError(
            f"Cannot write to {folder / JOURNAL}: {error.strerror}. The study has stopped; "
            f"`wattlab show {folder}` has the earlier runs."
        ) from error


def read_study(folder: Path) -> StudyRecord:
    manifest = read_document(folder / MANIFEST, StudyManifest, STUDY_FORMAT)
    path = folder / JOURNAL
    try:
        *lines, unfinished = path.read_bytes().split(b"\n")
    except OSError as error:
        raise WattlabError(f"Cannot read {path}: {error.strerror}.") from error
    models = {model.name: model.parameters.keys() for model in manifest.study.models}
    adapter = TypeAdapter(Attempt)
    attempts: dict[str, Attempt] = {}
    for number, line in enumerate(lines, 1):
        try:
            attempt = adapter.validate_json(line)
        except ValidationError as error:
            raise _damaged(path, number, error.errors()[0]["msg"]) from error
        if models.get(attempt.run.model) != attempt.run.values.keys():
            raise _damaged(path, number, f"its model or parameters are not those of {MANIFEST}")
        if attempt.run_id in attempts:
            raise _damaged(path, number, "it repeats an earlier run")
        attempts[attempt.run_id] = attempt
    return StudyRecord(manifest, tuple(attempts.values()), cut_short=bool(unfinished))


def _damaged(path: Path, line: int, detail: str) -> WattlabError:
    return WattlabError(
        f"{path} is damaged at line {line} ({detail}). Restore it from a copy, or remove that line."
    )
