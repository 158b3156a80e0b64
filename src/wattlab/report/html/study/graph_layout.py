"""Where the nodes and edges of a causal graph go: a column for each tier. Units are pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

WIDTH = 900
NODE_WIDTH, NODE_HEIGHT = 132, 24
_ROW, _TOP = 46, 26
_MAX_BULGE = 56

Point = tuple[float, float]


@dataclass(frozen=True)
class Layout:
    columns: Sequence[Sequence[str]]

    @property
    def height(self) -> int:
        return _TOP + _ROW * max(map(len, self.columns))

    def x(self, column: int) -> float:
        room = WIDTH - NODE_WIDTH - _MAX_BULGE - 4
        return 2 + NODE_WIDTH / 2 + column * room / max(len(self.columns) - 1, 2)

    def centre(self, name: str) -> Point:
        column = self._column(name)
        return self.x(column), self._y(column, self.columns[column].index(name))

    def route(self, source: str, target: str) -> list[Point]:
        """Within a tier, an arc beside it; otherwise a curve between the nodes on the way."""
        (x0, y0), (x1, y1), half = self.centre(source), self.centre(target), NODE_WIDTH / 2
        first, last = self._column(source), self._column(target)
        if first == last:
            bulge = min(_MAX_BULGE, 14 + abs(y1 - y0) / 7) * 4 / 3
            side, x = math.copysign(6, y1 - y0), x0 + half
            return _curve((x, y0 + side), (x + 3, y1 - side), x + bulge, x + bulge)
        # Each edge keeps a height of its own in a gap and at its end, so that edges stay apart.
        stops = [(x0 + half, y0)]
        for column in range(first + 1, last):
            wanted = y0 + (y1 - y0) * (column - first) / (last - first)
            gaps = (self._y(column, row - 0.5) for row in range(len(self.columns[column]) + 1))
            y = min(gaps, key=lambda gap: abs(gap - wanted))
            y += 7 * math.tanh((y1 - y) / 100)
            stops += [(self.x(column) - half, y), (self.x(column) + half, y)]
        stops.append((x1 - half - 3, y1 + 8 * math.tanh((stops[-1][1] - y1) / 100)))
        middles = ((a, b, (a[0] + b[0]) / 2) for a, b in pairwise(stops))
        return [point for a, b, x in middles for point in _curve(a, b, x, x)]

    def _column(self, name: str) -> int:
        return next(number for number, names in enumerate(self.columns) if name in names)

    def _y(self, column: int, row: float) -> float:
        return (self.height + _TOP) / 2 + _ROW * (row - (len(self.columns[column]) - 1) / 2)


def _curve(start: Point, end: Point, first_x: float, second_x: float) -> list[Point]:
    """A cubic Bézier curve that is level at both ends."""
    if start[1] == end[1]:
        return [start, end]
    t = np.linspace(0, 1, 15)[:, None]
    weights = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    points = weights @ np.array([start, (first_x, start[1]), (second_x, end[1]), end])
    return [(x, y) for x, y in points.round(1).tolist()]
