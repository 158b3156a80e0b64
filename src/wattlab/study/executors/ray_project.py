"""The study file's folder, which is copied to each Ray node so that the script is there."""

import os
from collections import Counter
from pathlib import Path

from wattlab.errors import WattlabError
from wattlab.schema.study import Background, Model
from wattlab.store import layout
from wattlab.store.study import is_study
from wattlab.study.batch import Batch
from wattlab.study.executors.ray_archive import MAX_ENTRIES, Entry, entries, pack
from wattlab.study.executors.ray_spool import MAX_PROJECT_BYTES

_NEVER_COPIED = {".git", "__pycache__"}
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


def pack_project(batch: Batch, archive: Path) -> None:
    _require_inside(batch)
    chosen: list[Entry] = []
    sizes: Counter[str] = Counter()
    total_bytes = 0
    try:
        for entry in entries(batch.cwd.resolve(), lambda p: p == batch.folder or _stays(p)):
            chosen.append(entry)
            total_bytes += entry.size_bytes
            sizes[entry.name.partition("/")[0]] += entry.size_bytes + 512
            if total_bytes > MAX_PROJECT_BYTES or len(chosen) > MAX_ENTRIES:
                raise WattlabError(
                    f"{batch.cwd} is copied to each Ray node, and holds more than "
                    f"{MAX_PROJECT_BYTES >> 20} MiB or {MAX_ENTRIES:,} files, much of it in "
                    f"{sizes.most_common(1)[0][0]!r}. Move data to a path that the nodes have, "
                    "and leave a symbolic link to it."
                )
        pack(batch.cwd, chosen, archive)
    except OSError as error:
        raise WattlabError(
            f"Cannot copy {error.filename or batch.cwd} for the Ray nodes: {error.strerror}."
        ) from error


def _stays(path: Path) -> bool:
    """Version control, Python environments and wattlab's results."""
    if path.name in _NEVER_COPIED:
        return True
    if path.is_symlink() or not path.is_dir():
        return False

    def holds(name: str) -> bool:
        return os.path.exists(path / name)

    is_run = holds(layout.MANIFEST) and holds(layout.HOSTS)
    return (
        is_run or (is_study(path) and holds("journal.jsonl")) or any(map(holds, _ENVIRONMENT_MARKS))
    )


def _require_inside(batch: Batch) -> None:
    starters: list[Model | Background] = [
        *batch.study.models,
        *batch.study.background_by_name.values(),
    ]
    for starter in starters:
        for word in (".", *starter.command):
            path = os.path.normpath(os.path.join(starter.cwd, word))
            if path.partition("/")[0] == ".." and os.path.exists(batch.cwd / path):
                raise WattlabError(
                    f"{starter.name} uses {path}, but only {batch.cwd} is copied to the Ray "
                    "nodes. Move the study file up, or give an absolute path that the nodes have."
                )
