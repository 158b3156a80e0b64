"""What can be known to go wrong before the first run."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from wattlab.errors import WattlabError
from wattlab.schema.record import Inventory
from wattlab.schema.study import Background, Model, Study


def require_programs(study: Study, folder: Path, source: Path | str) -> None:
    """`folder` holds the study file, which messages call `source`."""
    starters: list[Model | Background] = [*study.models, *study.background_by_name.values()]
    for starter in starters:
        program, cwd = starter.command[0], folder / starter.cwd
        if not os.path.isdir(cwd):
            raise WattlabError(
                f"{source}: the folder of {starter.name}, {cwd}, does not exist. Check the path."
            )
        if not shutil.which(cwd / program if os.sep in program else program):
            where = f"from {cwd}" if os.sep in program else "on PATH"
            raise WattlabError(
                f"{source}: command: {program!r} is not a program that can be run {where}. Give "
                'the program and each argument separately, as in command = ["python", "train.py"].'
            )


def has_gpu(inventory: Inventory) -> bool:
    return any(device.kind == "gpu" for device in inventory.devices)


def machine_notes(study: Study, inventory: Inventory) -> Iterator[str]:
    for problem in inventory.problems:
        if problem.lacking and problem.part not in ("cpu", "dram"):
            yield f"Not measured: {problem}"
    if not any(device.kind == "package" for device in inventory.devices):
        yield (
            "No CPU sensor can be read, so CPU energy is estimated from CPU time. "
            "`wattlab doctor` says why, and --strict refuses instead."
        )
    if study.cooldown_gpu_celsius is not None and not has_gpu(inventory):
        yield "There is no GPU, so `cooldown_gpu_celsius` has no effect."


def design_notes(study: Study) -> Iterator[str]:
    if study.design == "grid" and study.runs:
        yield "A grid runs every combination, so `runs` has no effect; `levels` sets its size."
    if study.design != "grid" and any(
        p.levels for m in study.models for p in m.parameters.values()
    ):
        yield f'The design is {study.design}, so `levels` has no effect; it needs design = "grid".'
