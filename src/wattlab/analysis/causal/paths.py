"""How a setting reaches the outcome: whole paths, counted in sampled graphs."""

import heapq
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np
from scipy.sparse.csgraph import shortest_path

from wattlab.analysis.causal.results import Route, SettingEffect
from wattlab.analysis.causal.variables import Prepared
from wattlab.timeline.series import Bools

MOST_PATHS = 3
_RARE = 0.05


def with_paths(stratum: Prepared, graphs: Bools, outcome: str) -> list[SettingEffect]:
    """Every graph gets an edge from each part of a definition to what it defines."""
    names = [*stratum.names, *(definition.name for definition in stratum.definitions)]
    if outcome not in names or not len(graphs):
        return stratum.effects
    extra = len(stratum.definitions)
    graphs = np.pad(graphs, ((0, 0), (0, extra), (0, extra)))
    for definition in stratum.definitions:
        parts = [names.index(part) for part in definition.parts if part in names]
        graphs[:, parts, names.index(definition.name)] = True
    end = names.index(outcome)
    leads = np.zeros(graphs.shape[:2], dtype=bool)
    leads[:, end] = True
    while (more := (graphs & leads[:, None, :]).any(axis=2) & ~leads).any():
        leads |= more

    def traced(effect: SettingEffect) -> SettingEffect:
        start = names.index(effect.setting)
        paths = _likeliest(graphs, leads, start, end, names)
        return replace(effect, reaches=float(leads[:, start].mean()), paths=paths)

    return [traced(e) if e.setting in stratum.roots else e for e in stratum.effects]


def _likeliest(
    graphs: Bools, leads: Bools, start: int, end: int, names: Sequence[str]
) -> tuple[Route, ...]:
    """Best first. A longer path is never in more graphs, so the first to arrive are the likeliest.

    `leads` says, for each graph, from which variables `end` can be reached.
    """
    found: list[Route] = []
    order = count()
    # Among equals, the one that promises the shortest path goes on, and then the furthest along.
    steps = shortest_path(graphs.mean(axis=0) >= 0.5, unweighted=True)[:, end]
    queue = [(-1.0, (0.0, 0), next(order), [start], leads[:, start])]
    while queue and len(found) < MOST_PATHS:
        share, _, _, path, holding = heapq.heappop(queue)
        if path[-1] == end:
            found.append(Route(tuple(names[node] for node in path), -share))
            continue
        onward = graphs[:, path[-1]] & leads & holding[:, None]
        shares = onward.mean(axis=0)
        for node in map(int, np.flatnonzero(shares >= _RARE)):
            if node not in path:
                promise = (len(path) + float(steps[node]), -len(path))
                entry = (-float(shares[node]), promise, next(order), [*path, node])
                heapq.heappush(queue, (*entry, onward[:, node]))
    return tuple(sorted(found, key=lambda route: (-route.probability, len(route.nodes))))
