"""Checks that a study's parts fit together. Each raises `ValueError`, as pydantic expects."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wattlab.schema.fields import near

if TYPE_CHECKING:
    from wattlab.schema.study import Configuration, Model, Study


def check_listed(model: Model, place: str, listed: Configuration) -> None:
    for name, value in listed.values.items():
        if (parameter := model.parameters.get(name)) is None:
            raise ValueError(
                f"{place}.values.{name}: unknown parameter.{near(name, model.parameters)} "
                f"Expected one of: {', '.join(model.parameters) or '(none is declared)'}"
            )
        if not parameter.takes(value):
            raise ValueError(
                f"{place}.values.{name}: expected type {parameter.type}, found {value!r:.60}"
            )
    unset = model.parameters.keys() - listed.values.keys() - model.defaults.keys()
    if unset and listed.pass_defaults:
        raise ValueError(
            f"{place}: `{min(unset)}` has no value here and no `default`. Give it either, "
            "or leave it to the script with pass_defaults = false"
        )


def check_backgrounds(study: Study) -> None:
    named = study.background_by_name
    listed = [(m, i, c) for m in study.models for i, c in enumerate(m.configurations)]
    for load in (study.background, *(c.background for *_, c in listed)):
        if load is not None and load != named[load.name]:
            raise ValueError(
                f"two different backgrounds are named {load.name!r}: give each its own `name`"
            )
    for model, index, one in listed:
        place = f"{_place(study, model)}configurations[{index}]"
        parallel = "parallel" in one.modes_beside(study.background)
        if parallel and not (one.background or study.background):
            raise ValueError(f'{place}: the mode "parallel" needs a `background`: add one')
        if one.background and not parallel:
            raise ValueError(f'{place}: its `background` never runs: add "parallel" to `modes`')


def check_packing(study: Study) -> None:
    if study.packs and (study.governor or study.wait_for_idle):
        key = "governor" if study.governor else "wait_for_idle"
        raise ValueError(
            f"resources.pack: `{key}` needs a node that the run has to itself. Leave one out"
        )


def check_design(study: Study, model: Model) -> None:
    if not study.drawn(model) and not model.configurations and not study.default_runs:
        raise ValueError(
            'runs: this key is required, unless design = "grid" or every model lists its '
            "`configurations`. For example: runs = 24"
        )
    from_defaults = study.design == "one_at_a_time" and study.runs
    unset = model.parameters.keys() - model.defaults.keys()
    if unset and (study.default_runs or from_defaults):
        user = "`default_runs`" if study.default_runs else 'design = "one_at_a_time"'
        raise ValueError(
            f"{_place(study, model)}parameters.{min(unset)}.default: this key is required "
            f"by {user}. Give the script's own value"
        )


def _place(study: Study, model: Model) -> str:
    return f"models.{model.name}." if len(study.models) > 1 else ""
