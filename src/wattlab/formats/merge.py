"""Several sources as one table: a row per run, from its most direct evidence."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path

import pandas as pd

from wattlab.formats.complete_table import complete_table
from wattlab.formats.experiment_cells import Row
from wattlab.formats.merge_cells import absorb, differences
from wattlab.formats.same_run import RunIndex
from wattlab.schema.table import ModelInfo, Note, ParameterInfo, RunTable

_EXAMPLES = 3


class Evidence(IntEnum):
    """The most direct first."""

    STUDY = 0
    FOLDERS = 1
    EXPORT = 2
    SUMMARY = 3
    TABLE = 4


@dataclass(frozen=True)
class Source:
    path: Path
    evidence: Evidence
    table: RunTable


def merge_sources(sources: Sequence[Source], declared: Sequence[ModelInfo] = ()) -> RunTable:
    """Of equally direct sources the first wins. Repeats within one source keep their rows."""
    if len(sources) == 1:
        return sources[0].table
    ranked = sorted(sources, key=lambda source: source.evidence)
    runs: list[Row] = []
    notes: list[Note] = []
    index = RunIndex()
    for source in ranked:
        rows, folders = _rows(source.table.frame), source.evidence == Evidence.FOLDERS
        merged: dict[str, str] = {}
        conflicts: list[tuple[Row, list[str]]] = []
        added = []
        for row, run in zip(rows, index.match(rows), strict=True):
            if run is None:
                added.append(row)
                continue
            merged[row["run_id"]] = run["run_id"]
            if found := differences(run, row):
                conflicts.append((run, found))
            absorb(run, row)
        for row in added:
            if (first := row.get("duplicate_of")) in merged:
                row["duplicate_of"] = merged[first]
        index.add(added, folders=folders)
        runs += added
        notes += (new for note in source.table.notes for new in _follow(note, merged))
        if merged:
            message = f"{len(merged):,} rows of {source.path} are runs that another source has too."
            notes.append(Note("merged", message, tuple(merged.values())))
        if conflicts:
            notes.append(_disagreement(source.path, conflicts))
    names = dict.fromkeys(name for source in ranked for name in source.table.frame.columns)
    frame = pd.DataFrame(runs, columns=list(names))
    return complete_table(frame, (*declared, *_stated(ranked)), dict.fromkeys(notes))


def _disagreement(path: Path, conflicts: list[tuple[Row, list[str]]]) -> Note:
    """Energies first, or a few differing metrics would hide them."""
    costly = [(run, found) for run, found in conflicts if found[0].startswith("energy_")]
    rest = [(run, found) for run, found in conflicts if not found[0].startswith("energy_")]
    shown = (costly + rest)[:_EXAMPLES]
    examples = "; ".join(f"{run['experiment_id']} has {', '.join(f[:2])}" for run, f in shown)
    message = (
        f"{path} disagrees on {len(conflicts):,} run(s), {len(costly):,} of them in energy, with "
        f"a source that is as direct or more, which is used: {examples}."
    )
    return Note("sources_disagree", message, tuple(run["run_id"] for run, _ in conflicts))


def _rows(frame: pd.DataFrame) -> list[Row]:
    """Without their blank cells."""
    names = list(frame.columns)
    return [
        {name: cell for name, cell in zip(names, cells, strict=True) if cell is not None}
        for cells in frame.astype(object).where(frame.notna(), None).to_numpy()
    ]


def _follow(note: Note, merged: dict[str, str]) -> Iterator[Note]:
    """A fault in a row that gave way to a better one no longer spoils the run."""
    kept = tuple(run_id for run_id in note.run_ids if run_id not in merged)
    moved = tuple(merged[run_id] for run_id in note.run_ids if run_id in merged)
    if not (moved and note.invalidates):
        yield replace(note, run_ids=kept + moved)
        return
    if kept:
        yield replace(note, run_ids=kept)
    yield Note(note.kind, f"{note.message} Another source's figures are used for these.", moved)


def _stated(sources: Sequence[Source]) -> Iterator[ModelInfo]:
    """The models that a study or an export describes. Others are inferred from the merged rows."""
    found: defaultdict[tuple[str, str], list[ModelInfo]] = defaultdict(list)
    stated = set()
    for source in sources:
        for model in source.table.models:
            found[key := (model.repository, model.model)].append(model)
            if source.evidence in (Evidence.STUDY, Evidence.EXPORT):
                stated.add(key)
    for models in (models for key, models in found.items() if key in stated):
        parameters: dict[str, ParameterInfo] = {}
        for new in (parameter for model in models for parameter in model.parameters):
            old = parameters.setdefault(new.name, new)
            if new.default not in (None, old.default):  # each row keeps the default that it ran
                parameters[new.name] = replace(old, default=None)
        metrics = {m.name: m for model in reversed(models) for m in model.metrics}
        yield replace(
            models[0], parameters=tuple(parameters.values()), metrics=tuple(metrics.values())
        )
