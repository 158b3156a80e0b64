"""What `wattlab mutate` is asked for: an experiment file or flags, and what overrides the file."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wattlab.errors import WattlabError
from wattlab.formats.experiment_file import (
    Entry,
    Experiments,
    Job,
    read_experiment_file,
    split_names,
)
from wattlab.formats.json_file import Place
from wattlab.schema.study import MAX_RUNS

_CONFIGS = ("models_config.json", "config/models_config.json", "mutation/models_config.json")


def find_config(given: Path | str | None) -> Path:
    found = given if given is not None else next(filter(os.path.exists, _CONFIGS), None)
    if found is None:
        raise WattlabError(
            "There is no models_config.json here, in config/ or in mutation/. Name it with -c."
        )
    return Path(found)


def requested(
    file: Path | str | None, repo: str | None, model: str | None, mutate: str | Sequence[str] | None
) -> Experiments:
    if file is not None:
        if (repo, model, mutate) != (None, None, None):
            raise WattlabError("Give either -ec FILE, or --repo, --model and --mutate, not both.")
        return read_experiment_file(Path(file))
    names = split_names(mutate) if isinstance(mutate, str) else tuple(mutate or ())
    if not (repo and model and names):
        raise WattlabError(
            "Give --repo, --model and --mutate (names such as epochs,seed, or all), or an "
            "experiment file with -ec. --list shows the models."
        )
    place = Place(Path("mutate"))
    name = f"{repo}_{model}_{'-'.join(sorted(set(names)))}"
    return Experiments(place, name, (Entry(Job(place, repo, model, {}), names, runs=1),))


def overridden(experiments: Experiments, runs: int | None, max_retries: int | None) -> Experiments:
    if runs is not None:
        if not 1 <= runs <= MAX_RUNS:
            raise WattlabError(f"--runs: expected 1 to {MAX_RUNS:,}, found {runs}.")
        entries = tuple(replace(e, runs=runs) if e.runs else e for e in experiments.entries)
        experiments = replace(experiments, entries=entries)
    if max_retries is not None:
        if not 0 <= max_retries <= 100:
            raise WattlabError(f"--max-retries: expected 0 to 100, found {max_retries}.")
        experiments = replace(experiments, max_retries=max_retries)
    return experiments
