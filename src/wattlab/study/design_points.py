"""The configurations that each design draws."""

import itertools
from collections import deque
from collections.abc import Iterator

import numpy as np

from wattlab.schema.fields import Value
from wattlab.schema.study import Design, Model
from wattlab.study.design_values import alternatives, grid_values, value_at

Point = dict[str, Value]


def draw(design: Design, model: Model, start: int, stop: int, seed: int) -> list[Point]:
    """The configurations from number `start` (counted from 0) up to `stop`."""
    if start >= stop:
        return []
    if design == "grid":
        return list(itertools.islice(_grid(model), start, stop))
    if design == "one_at_a_time":
        return list(itertools.islice(itertools.cycle(_one_at_a_time(model)), start, stop))
    # Sobol's first dimensions are the most even, and seeds have no use for that.
    column = {name: i for i, name in enumerate(sorted(model.parameters, key=model.is_seed))}
    return [
        {name: value_at(p, row[column[name]]) for name, p in model.parameters.items()}
        for row in _positions(design, len(column), start, stop, seed)
    ]


def _positions(design: Design, width: int, start: int, stop: int, seed: int) -> list[list[float]]:
    """Points in the unit cube."""
    if design == "random" or not width:
        cube = np.random.default_rng(seed).random((stop, width))[start:]
    elif design == "lhs":  # a hypercube cannot grow, so added runs form one of their own
        count, generator = stop - start, np.random.default_rng([seed, start])
        slices = np.column_stack([generator.permutation(count) for _ in range(width)])
        cube = (slices + generator.random((count, width))) / count
    else:
        from scipy.stats import qmc  # slow to import

        cube = qmc.Sobol(width, seed=seed).random_base2((stop - 1).bit_length())[start:stop]
    positions: list[list[float]] = cube.tolist()
    return positions


def _grid(model: Model) -> Iterator[Point]:
    for values in itertools.product(*map(grid_values, model.parameters.values())):
        yield dict(zip(model.parameters, values, strict=True))


def _one_at_a_time(model: Model) -> Iterator[Point]:
    """The defaults; then the parameters take turns, each until it has no new value left."""
    defaults = model.defaults
    yield defaults
    turns = deque((name, alternatives(p)) for name, p in model.parameters.items())
    while turns:
        name, values = turns.popleft()
        if (value := next(values, None)) is not None:
            yield defaults | {name: value}
            turns.append((name, values))
