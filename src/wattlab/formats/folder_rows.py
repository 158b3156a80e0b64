"""One run's folder as a row of the run table: an `experiment.json`, or a bare `energy/`."""

import math
import re
from collections.abc import Collection
from datetime import datetime
from pathlib import Path

from wattlab.formats.energy_files import EnergyFiles, read_energy_files
from wattlab.formats.experiment_cells import Row, experiment_cells
from wattlab.formats.parallel_cells import energy_cells
from wattlab.formats.study_table import part_cells
from wattlab.schema.summary import EnergyParts
from wattlab.schema.table import GPU_RECORDED, RECORDED, Note
from wattlab.store import layout
from wattlab.timeline.energy import Energy, add, unavailable

UNKNOWN = "unknown"

_NONE = unavailable("not recorded")
_BARE_ID = re.compile(r"(?:(\d{8}_\d{6})_)?(.*?)(?:_\d{3,})?(_parallel)?", re.DOTALL)


def experiment_row(path: Path, energy_folder: Path) -> tuple[Row, list[Note]]:
    row, labelled, warnings = experiment_cells(path)
    notes = [Note("damaged_file", warning) for warning in warnings]
    if not labelled:
        files = read_energy_files(energy_folder, row["duration_seconds"])
        return row, notes + _add_files(row, files, energy_folder)
    # wattlab's own figures come from counters, and say more than the files made from them.
    parts = EnergyParts(*(labelled.get(name, _NONE) for name in ("cpu", "dram", "gpu", "total")))
    shared = {f"energy_{n}": labelled.get(n, _NONE) for n in ("machine", "foreground", "marginal")}
    lacking = [name for name in ("cpu", "dram", "gpu") if getattr(parts, name).joules is None]
    row |= part_cells(parts) | energy_cells(shared)
    return row | {"energy_total_missing": "; ".join(lacking) or None}, notes


def bare_row(folder: Path, models: Collection[tuple[str, str]]) -> tuple[Row, list[Note]]:
    """Only the folder's name, `energy_[DATE_TIME_]REPOSITORY_MODEL`, says what ran."""
    named = folder.absolute().parent if folder.name == layout.ENERGY else folder.absolute()
    name = named.name.removeprefix("energy_")
    match = _BARE_ID.fullmatch(name)
    assert match is not None
    stamp, rest, parallel = match.groups()
    identities = (model for model in models if "_".join(model) == rest)
    repository, model = next(identities, (UNKNOWN, rest or UNKNOWN))
    files = read_energy_files(folder)
    started = _time(stamp) or files.started
    row: Row = {
        "experiment_id": name,
        "timestamp": started.isoformat() if started else None,
        "repository": repository,
        "model": model,
        "mode": "parallel" if parallel else "solo",
        "training_success": True,
        "status": UNKNOWN,
    }
    return row, _add_files(row, files, folder)


def _add_files(row: Row, files: EnergyFiles, folder: Path) -> list[Note]:
    """The files win. What was recorded from them stands in only where they are lost."""
    notes, energies = list(files.notes), []
    for column, direct in (
        ("energy_cpu_pkg_joules", files.package),
        ("energy_cpu_ram_joules", files.ram),
    ):
        recorded_j = row.get(column) or None  # scripts write 0 where perf gave nothing
        recorded = Energy(recorded_j, "counter", "package") if recorded_j else _NONE
        energies.append(direct or recorded)
        notes += _disagreement(folder, column, recorded_j, direct.joules if direct else recorded_j)
    cpu_total_j = row.get("energy_cpu_total_joules")
    if cpu_total_j and files.package is None and energies[0] is _NONE:
        message = f"{folder} has no package energy, so the recorded CPU total is left out."
        notes.append(Note("damaged_file", message))
    row[GPU_RECORDED] = recorded_j = row.get("energy_gpu_total_joules") or None
    gpu = files.gpu or (Energy(recorded_j, "integrated", "device") if recorded_j else _NONE)
    if files.gpu_sum_w and not (recorded_j and _close(recorded_j, gpu.joules)):
        notes += _disagreement(folder, "the sum of GPU power samples", recorded_j, files.gpu_sum_w)
    package, ram = energies
    total = add({"cpu": package, "dram": ram, "gpu": gpu})
    row |= files.statistics | part_cells(EnergyParts(package, ram, gpu, total))
    row["duration_seconds"] = files.duration_s
    if package.joules is None:  # memory alone is no figure for the processor
        row |= energy_cells({"energy_cpu_total": _NONE})
    for name, direct in (
        ("cpu_pkg", files.package),
        ("cpu_ram", files.ram),
        ("gpu_total", files.gpu),
    ):
        if direct is None and row[f"energy_{name}_joules"] is not None:
            row[f"energy_{name}_method"] = row["energy_total_method"] = RECORDED
            row[f"energy_{name}_coverage"] = row["energy_total_coverage"] = None
            if name != "gpu_total":
                row["energy_cpu_total_method"], row["energy_cpu_total_coverage"] = RECORDED, None
    return notes


def _disagreement(
    folder: Path, what: str, recorded: float | None, direct: float | None
) -> list[Note]:
    if recorded is None or _close(recorded, direct):
        return []
    found = "none" if direct is None else f"{direct:,.2f}"
    message = f"{folder} gives {found} for {what}, and is used; {recorded:,.2f} was recorded."
    return [Note("sources_disagree", message)]


def _close(recorded: float, direct: float | None) -> bool:
    return direct is not None and math.isclose(recorded, direct, rel_tol=0.005, abs_tol=0.01)


def _time(stamp: str | None) -> datetime | None:
    try:
        return datetime.strptime(stamp or "", "%Y%m%d_%H%M%S")
    except ValueError:
        return None
