"""Which column of the run table each of a file's columns is, and in what unit."""

import re
from collections.abc import Mapping
from dataclasses import replace

from wattlab.errors import WattlabError
from wattlab.formats.cell_values import text_of
from wattlab.formats.cells import Cells
from wattlab.schema.fields import near
from wattlab.schema.table import (
    ENERGIES,
    ENERGY_COLUMNS,
    METRIC_PREFIX,
    PARALLEL_COLUMNS,
    PARAMETER_PREFIX,
    RUN_COLUMNS,
)
from wattlab.timeline.energy import JOULES_PER_KWH

DTYPES = RUN_COLUMNS | ENERGY_COLUMNS | PARALLEL_COLUMNS
# A name in another unit, with the table's own name and the factor that converts to it.
UNITS = {
    f"{name}_{unit}": (f"{name}_joules", factor)
    for name in ENERGIES
    for unit, factor in (("kj", 1e3), ("wh", 3.6e3), ("kwh", JOULES_PER_KWH))
} | {
    f"duration_{unit}": ("duration_seconds", factor)
    for unit, factor in (("ms", 1e-3), ("minutes", 60.0), ("hours", 3600.0))
}
_KNOWN = (*DTYPES, *UNITS, "is_parallel")
_OPEN = (PARAMETER_PREFIX, METRIC_PREFIX)


def named(cells: Cells, columns: Mapping[str, str]) -> Cells:
    """`columns` maps our names to the file's. Case, spaces and hyphens in a header don't matter."""
    names = {name: _usual(text_of(cells, name)) for name in cells.frame.columns}
    by_loose = {_loose(name): name for name in names}
    taken: set[str] = set()
    for ours, theirs in columns.items():
        if ours not in _KNOWN and not (ours.startswith(_OPEN) and ours not in _OPEN):
            raise WattlabError(
                f"--column: the run table has no column {ours!r}.{near(ours, _KNOWN)} "
                "Write OURS=THEIRS, as in hyperparam_epochs=Epochs or energy_total_kwh=Energy."
            )
        if found := theirs if theirs in names else by_loose.get(_loose(theirs)):
            if found in taken:
                raise WattlabError(f"--column names {theirs!r} twice. Give it one meaning.")
            taken.add(found)
            names |= {old: f"source_{ours}" for old, new in names.items() if new == ours}
            names[found] = ours
        elif ours not in names.values():
            raise WattlabError(f"{cells.path} has no column {theirs!r}.{near(theirs, names)}")
    seen: dict[str, str] = {}
    for old, new in names.items():
        if (first := seen.setdefault(UNITS.get(new, (new,))[0], old)) != old:
            raise WattlabError(f"{cells.path}: {first!r} and {old!r} mean the same. Keep one.")
    return replace(cells, frame=cells.frame.rename(columns=names))


def _loose(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _usual(name: str) -> str:
    loose = _loose(name)
    if name.removeprefix("fg_").startswith(_OPEN):
        return name
    ours = loose in _KNOWN or loose.startswith((*_OPEN, "fg_", "bg_"))
    return loose if ours else name
