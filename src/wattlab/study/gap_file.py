"""A study file of the runs that would fill a table's gaps."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from wattlab.analysis.audit.base import by_model, label
from wattlab.analysis.audit.result import Audit, audit
from wattlab.errors import WattlabError
from wattlab.formats.models_config import read_models_config
from wattlab.schema.fields import slug
from wattlab.schema.study import Background, Model
from wattlab.schema.study_file import MAX_FILE_BYTES
from wattlab.schema.table import RunTable
from wattlab.store.study import is_study, read_study
from wattlab.study.gaps import Gap, find_gaps

_LOAD_WARMUP_S = 30.0
_DRAWN = {"runs", "design", "seed", "repeats", "background", "models", "name", "default_runs"}


@dataclass(frozen=True)
class GapStudy:
    path: str | None
    """`None` if there is no gap. Nothing is then written."""
    runs: int
    warnings: tuple[str, ...]


def fill_gaps(
    table: RunTable,
    path: Path | str,
    *,
    sources: Sequence[Path | str] = (),
    config: Path | str | None = None,
    found: Audit | None = None,
) -> GapStudy:
    """Write a new study file with the runs that `table` needs most.

    Commands come from the study folders among `sources`, or from `config`, a `models_config.json`.
    `found` is the table's audit, if it has been made already.
    """
    known, loads, settings = _commands(sources, config)
    usual = {
        (model.repository, model.model): str(own["background"].mode().iloc[0])
        for model, own in by_model(table.frame.dropna(subset="background"), table.models)
    }
    entries: dict[tuple[str, str], dict[str, Any]] = {}
    warnings = []
    for gap in find_gaps(table, found or audit(table), known):
        key, name = (gap.model.repository, gap.model.model), label(gap.model)
        listed: dict[str, Any] = {"modes": [gap.mode]}
        if gap.mode == "parallel":
            if (load := loads.get(usual.get(key, ""))) is None:
                warnings.append(f"{name}: parallel runs are left out: their background is unknown.")
                continue
            listed["background"] = load.model_dump(mode="json", exclude_defaults=True)
        if key not in known:
            warnings.append(f"{name}: add its `command`, and check each `flag`.")
        if gap.needed > (count := len(gap.configurations)):
            warnings.append(f"{name}, {gap.mode}: lists {count} of {gap.needed} runs needed.")
        entry = entries.setdefault(key, _entry(gap, known.get(key)))
        entry["configurations"] += [{"values": v, **listed} for v in gap.configurations]
    warned = tuple(dict.fromkeys(warnings))
    if not entries:
        return GapStudy(None, 0, warned)
    name = slug(Path(path).stem) or "gaps"
    _create(Path(path), tomli_w.dumps({"name": name, **settings, "models": [*entries.values()]}))
    return GapStudy(str(path), sum(len(e["configurations"]) for e in entries.values()), warned)


def _entry(gap: Gap, model: Model | None) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": gap.model.model, "repository": gap.model.repository}
    if model:
        entry |= model.model_dump(mode="json", exclude_defaults=True, exclude={"repository"})
    parameters = {
        name: p.model_dump(mode="json", exclude_defaults=True) for name, p in gap.parameters.items()
    }
    return entry | {"parameters": parameters, "configurations": []}


def _commands(
    sources: Sequence[Path | str], config: Path | str | None
) -> tuple[dict[tuple[str, str], Model], dict[str, Background], dict[str, Any]]:
    """Models and background loads with absolute folders, and the settings of an earlier study."""
    models, loads, settings = {}, {}, {}
    if config:
        homes = [Path.cwd(), *Path(config).absolute().parents[:2]]
        for key, model in read_models_config(Path(config)).models.items():
            folders = [home / model.cwd for home in homes]
            cwd = str(next(filter(os.path.isdir, folders), folders[0]))
            models[key] = model.model_copy(update={"cwd": cwd})
            loads["/".join(key)] = Background(
                name=model.key, command=model.command, cwd=cwd, warmup_s=_LOAD_WARMUP_S
            )
    for source in filter(is_study, sources):
        manifest = read_study(Path(source)).manifest
        study, home = manifest.study, Path(manifest.file).parent
        settings = study.model_dump(mode="json", exclude_defaults=True, exclude=_DRAWN)
        for model in study.models:
            key = model.repository or study.name, model.name
            models[key] = model.model_copy(update={"cwd": str(home / model.cwd)})
        for name, load in study.background_by_name.items():
            loads[name] = load.model_copy(update={"cwd": str(home / load.cwd)})
    return models, loads, settings


def _create(path: Path, text: str) -> None:
    content = text.encode(errors="replace")
    if len(content) > MAX_FILE_BYTES:
        raise WattlabError("The gaps take more than a study file's 1 MiB. Audit fewer models.")
    try:
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError as error:
        raise WattlabError(f"{path} exists already. Choose another name, or remove it.") from error
    except OSError as error:
        raise WattlabError(
            f"Cannot write {path}: {error.strerror}. Choose another path."
        ) from error
