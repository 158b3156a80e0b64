"""Which of the paths are runs, tables and traces."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from wattlab.errors import WattlabError
from wattlab.store import layout


@dataclass(frozen=True)
class Sources:
    runs: list[Path] = field(default_factory=list)
    tables: list[Path] = field(default_factory=list)
    traces: list[Path] = field(default_factory=list)


def sort_sources(paths: Iterable[Path]) -> Sources:
    """A folder stands for the runs and traces directly in it, with `gpus2` before `gpus16`."""
    found, seen = Sources(), set()

    def take(path: Path) -> None:
        if path.name in (layout.SUMMARY, layout.MANIFEST):
            path = path.parent
        if (real := path.resolve()) not in seen:
            seen.add(real)
            kind = found.runs if path.is_dir() else found.traces if _is_trace(path) else None
            (found.tables if kind is None else kind).append(path)

    try:
        for path in paths:
            path.stat()
            if not path.is_dir() or _is_run(path):
                take(path)
                continue
            inside = [p for p in path.iterdir() if _is_run(p) or (p.is_file() and _is_trace(p))]
            if not inside:
                raise WattlabError(f"{path} holds no run and no trace. Check the path.")
            for child in sorted(inside, key=_natural):
                take(child)
    except OSError as error:
        raise WattlabError(f"Cannot read {error.filename}: {error.strerror}.") from error
    return found


def _is_run(path: Path) -> bool:
    return (path / layout.SUMMARY).is_file() or (path / layout.MANIFEST).is_file()


def _is_trace(path: Path) -> bool:
    return path.name.lower().endswith((".json", ".json.gz", ".trace", ".trace.gz"))


def _natural(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]
