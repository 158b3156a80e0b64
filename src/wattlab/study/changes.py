"""Edits to a study file that would make its new runs unlike its old ones."""

import json
from collections.abc import Iterator
from typing import Any

from wattlab.schema.study import Study

# These change how runs are looked after, not what a run is.
_FREE = {
    "retries",
    "timeout_s",
    "warmup_runs",
    "cooldown_s",
    "cooldown_gpu_celsius",
    "wait_for_idle",
    "max_wait_s",
    "max_failures",
    "resources",
}
_HARDWARE = {"gpus", "gpu_type", "pack"}
_GROWING = ("runs", "repeats", "default_runs")


def incompatible_edits(old: Study, new: Study) -> list[str]:
    """A line for each, such as `parameters.epochs.range: was [5, 80], is now [5, 90]`."""
    apart = {*_FREE, *_GROWING, "models"}
    found = list(_differences("", old.model_dump(exclude=apart), new.model_dump(exclude=apart)))
    for key in _GROWING:
        if (getattr(new, key) or 0) < (getattr(old, key) or 0):
            found.append(f"{_line(key, getattr(old, key), getattr(new, key))}; it can only rise")
    if old.resources and new.resources:
        was, now = (r.model_dump(include=_HARDWARE) for r in (old.resources, new.resources))
        found += _differences("resources", was, now)
    for key, before in old.model_by_key.items():
        if (after := new.model_by_key.get(key)) is None:
            found.append(f"the model {before.name} is gone")
            continue
        prefix = f"models.{before.name}" if len(old.models) > 1 else ""
        was, now = (model.model_dump(exclude={"metrics"}) for model in (before, after))
        now["configurations"] = now["configurations"][: len(before.configurations)]
        found += _differences(prefix, was, now)
        order = list(before.parameters), list(after.parameters)
        if before.parameters == after.parameters and order[0] != order[1]:
            found.append(_line("the order of the parameters", *order))
    return found


def _differences(path: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(f"{path}.{key}".lstrip("."), old.get(key), new.get(key))
    elif old != new:
        yield _line(path, old, new)


def _line(path: str, old: Any, new: Any) -> str:
    was, now = ("not set" if v is None else json.dumps(v, ensure_ascii=False) for v in (old, new))
    return f"{path}: was {was:.200}, is now {now:.200}"
