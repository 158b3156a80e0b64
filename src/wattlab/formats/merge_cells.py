"""Two sources' rows for one run: where they differ, and what the weaker one can add."""

import math
from typing import Any

from wattlab.formats.experiment_cells import Row
from wattlab.formats.folder_rows import UNKNOWN
from wattlab.schema.fields import is_number
from wattlab.schema.table import GPU_RECORDED, METRIC_PREFIX, PARAMETER_PREFIX

_GPU = "energy_gpu_total_joules"
_DURATION = "duration_seconds"
_IDENTITY = ("repository", "model", "timestamp", "mode", "training_success", "status")
_COMPARED = ("energy_cpu_pkg_joules", "energy_cpu_ram_joules", _GPU, _DURATION)
_COMPARED_EXACTLY = ("mode", "training_success")


def differences(run: Row, other: Row) -> list[str]:
    """Rounding is no difference, nor is a recorded GPU energy beside its integral."""
    bare = UNKNOWN in (run.get("status"), other.get("status"))
    assumed = _assumed(run) | _assumed(other)
    names = [*_COMPARED[: -1 if bare else None], *(() if bare else _COMPARED_EXACTLY)]
    names += [
        n for n in run if n.startswith((PARAMETER_PREFIX, METRIC_PREFIX)) and n not in assumed
    ]
    found = []
    for name in (name for name in names if name in run and name in other):
        accepted = [run[name]]
        if name == _GPU:
            if bare and GPU_RECORDED not in run:
                continue
            accepted.append(run.get(GPU_RECORDED))
        if not any(_same(other[name], value) for value in accepted):
            found.append(f"{name} {_shown(run[name])}, not {_shown(other[name])}")
    return found


def absorb(run: Row, other: Row) -> None:
    """Fill the blanks of `run`. Energies come all from one source, so that they add up."""
    if run.get("status") == UNKNOWN and other.get("status") != UNKNOWN:
        run |= {name: other[name] for name in _IDENTITY if name in other}
        if _GPU in other:
            run.setdefault(GPU_RECORDED, other.get(GPU_RECORDED, other[_GPU]))
    elif _DURATION in run and _DURATION in other and not _same(run[_DURATION], other[_DURATION]):
        return  # the cells may be another run's
    guessed, other_guessed = _assumed(run), _assumed(other)
    has_energy = "energy_total_joules" in run
    for name, value in other.items():
        if name.startswith("energy_"):
            if not has_energy:
                run[name] = value
        elif name in guessed and name not in other_guessed:
            run[name] = value
            guessed.remove(name)
        elif name not in run and name not in ("duplicate_of", "assumed"):
            run[name] = value
            if name in other_guessed:
                guessed.add(name)
    before = [*run.pop("assumed", "").split(";"), *other.get("assumed", "").split(";")]
    if still := [name for name in dict.fromkeys(before) if PARAMETER_PREFIX + name in guessed]:
        run["assumed"] = ";".join(still)


def _assumed(row: Row) -> set[str]:
    return {PARAMETER_PREFIX + name for name in row.get("assumed", "").split(";") if name}


def _same(one: Any, other: Any) -> bool:
    if is_number(one) and is_number(other):
        return math.isclose(one, other, rel_tol=1e-3)
    return bool(one == other)


def _shown(value: Any) -> str:
    return f"{value:.8g}" if is_number(value) else f"{value!s:.60}"
