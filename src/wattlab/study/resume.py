"""Beginning a study's record, or picking it up where an earlier runner left it."""

import contextlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from pathlib import Path

from wattlab._version import __version__
from wattlab.errors import WattlabError
from wattlab.recording.results import load
from wattlab.schema.journal import STUDY_FORMAT, Attempt, StudyManifest
from wattlab.schema.study import Study
from wattlab.store import study as store
from wattlab.study.attempt import recover_attempt, with_metrics
from wattlab.study.batch import Batch
from wattlab.study.changes import incompatible_edits
from wattlab.study.design import plan
from wattlab.study.ledger import Ledger
from wattlab.study.leftovers import end_leftovers

_MAX_EDITS_SHOWN = 10


def planned_record(study: Study, source: Path, folder: Path, now: str) -> store.StudyRecord:
    """What `folder` would hold if `study` were started or resumed in it. Writes nothing."""
    if not store.is_study(folder):
        fresh = StudyManifest(
            STUDY_FORMAT, study, str(source), now, __version__, tuple(plan(study))
        )
        return store.StudyRecord(fresh, ())
    record = store.read_study(folder)
    old = record.manifest
    if edits := incompatible_edits(old.study, study):
        listed = "".join(f"\n  {edit}" for edit in edits[:_MAX_EDITS_SHOWN])
        raise WattlabError(
            f"{folder} holds a study that differs from {source.name}:{listed}\n"
            "Undo that to resume it, or choose another folder with -o."
        )
    manifest = replace(
        old,
        study=study,
        file=str(source),
        plan=old.plan if study == old.study else tuple(plan(study, old.plan)),
        excused=(*old.excused, *Ledger(old, record.attempts).excusable()),
    )
    return replace(record, manifest=manifest, earlier=old.study, earlier_file=old.file)


def take_over(
    batch: Batch, record: store.StudyRecord, note: Callable[[str], None], live: Collection[str]
) -> Ledger:
    """Bring the folder in line with `record`, but for the attempt folders that are `live`.

    The caller holds the lock.
    """
    attempts = list(record.attempts)
    if (
        record.earlier_file
        and (was := Path(record.earlier_file).parent).resolve() != batch.cwd.resolve()
    ):
        note(
            f"The study was last run from {was}, and now runs from {batch.cwd}. If the scripts "
            "there differ, stop it and choose another folder with -o."
        )
    if record.earlier is not None:
        if count := end_leftovers(batch.folder):
            note(f"Ended {count} processes that an earlier runner had left behind.")
        attempts = _reread_metrics(batch, record.earlier, attempts)
        known = {*live, *(attempt.folder for attempt in attempts)}
        attempts += recover(batch, set(store.attempt_folders(batch.folder)) - known, note)
    if attempts != list(record.attempts) or record.cut_short:
        store.replace_journal(batch.folder, attempts)
    store.write_manifest(batch.folder, record.manifest)
    return Ledger(record.manifest, attempts)


def recover(batch: Batch, places: Iterable[str], note: Callable[[str], None]) -> list[Attempt]:
    """The attempts in these folders, to which nothing writes any more."""
    found = []
    for place in places:
        try:
            if attempt := recover_attempt(batch, batch.folder / place):
                found.append(attempt)
        except WattlabError as error:  # as after a power cut; the run is simply made again
            note(f"{place} is left out: {error}")
    return sorted(found, key=lambda attempt: attempt.started_at)


def _reread_metrics(batch: Batch, earlier: Study, attempts: list[Attempt]) -> list[Attempt]:
    """A corrected pattern also applies to the runs so far, as long as their logs are there."""
    models = batch.study.model_by_key
    edited = {m.key for m in earlier.models if m.metrics != models[m.key].metrics}

    def reread(attempt: Attempt) -> Attempt:
        run_dir = batch.folder / attempt.folder
        with contextlib.suppress(WattlabError):
            return with_metrics(attempt, models[attempt.run.model], load(run_dir), run_dir)
        return attempt

    return [reread(attempt) if attempt.run.model in edited else attempt for attempt in attempts]
