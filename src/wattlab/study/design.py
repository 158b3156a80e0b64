"""From a study to the runs that it asks for."""

import hashlib
import json
import math
from collections.abc import Sequence

from scipy.stats import qmc

from wattlab.schema.fields import Value
from wattlab.schema.journal import PlannedRun
from wattlab.schema.parameter import Parameter
from wattlab.schema.study import Model, Study

SIGNIFICANT_DIGITS = 5


def plan(study: Study, earlier: Sequence[PlannedRun] = ()) -> list[PlannedRun]:
    """Every run, shuffled so that drift in the machine cannot pass for an effect.

    Raising `runs`, or adding a model, adds runs and leaves the others as they were.
    """
    runs = [
        PlannedRun(
            experiment_id=f"{model.key}-{number:04}",
            config_id="c" + _digest(model.name, number, values)[:12],
            model=model.key,
            values=values,
        )
        for model in study.models
        for number, values in enumerate(_sobol(model, study.runs or 1, study.seed), 1)
    ]
    kept = {run.experiment_id for run in earlier}
    added = [run for run in runs if run.experiment_id not in kept]
    return [*earlier, *sorted(added, key=lambda run: _digest(study.seed, run.experiment_id))]


def value_at(parameter: Parameter, position: float) -> Value:
    """The value `position` of the way (0 to 1) through the parameter's range or choices."""
    if parameter.range is None:
        choices = parameter.values or (False, True)
        return choices[min(int(position * len(choices)), len(choices) - 1)]
    low, high = parameter.range
    # A whole number n stands for the stretch from n to n + 1, so the ends get a full share.
    end = high + 1 if parameter.type == "int" else high
    if parameter.scale == "log":
        value = math.exp(math.log(low) + position * (math.log(end) - math.log(low)))
    else:
        value = low + position * (end - low)
    if parameter.type == "int":
        return int(min(max(math.floor(value), low), high))
    # Short enough to read and retype, with more digits where the range is narrow.
    digits = SIGNIFICANT_DIGITS + max(0, int(math.log10(max(abs(low), abs(high)) / (high - low))))
    return float(min(max(float(f"{value:.{digits}g}"), low), high))


def _sobol(model: Model, count: int, seed: int) -> list[dict[str, Value]]:
    # The first dimensions are the most even, and seeds have no use for that.
    dimensions = sorted(model.parameters, key=model.is_seed)
    sequence = qmc.Sobol(max(len(dimensions), 1), seed=int(_digest(seed, model.name)[:8], 16))
    points = sequence.random_base2((count - 1).bit_length())[:count].tolist()
    return [
        {name: value_at(p, point[dimensions.index(name)]) for name, p in model.parameters.items()}
        for point in points
    ]


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
