"""A causal graph as a chart."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import altair as alt

from wattlab.analysis.causal.results import CausalGraph, Stratum
from wattlab.report.causal import CLEAR_DIRECTION, LIKELY, likely_edges
from wattlab.report.html import theme
from wattlab.report.html.limits import short
from wattlab.report.html.study.graph_layout import NODE_HEIGHT, NODE_WIDTH, WIDTH, Layout
from wattlab.schema.table import METRIC_PREFIX, PARAMETER_PREFIX

_COLOURS: dict[str, str] = {"on a likely path to energy": theme.BLUE, "other": "#a0a6ad"}
_DASHES: dict[str, list[float]] = {
    "likely": [1, 0],
    "changes with the prior": [6, 3],
    "by definition": [1.5, 2.5],
}
_FILLS = {"Settings": "#dcecf7", "Mediators": "#f1f3f5", "Outcomes": "#fdf0d5", "Derived": "white"}
_NAMES = {
    "duration_seconds": "duration",
    "cpu_time_seconds": "CPU time",
    "energy_total_joules": "total energy",
    "energy_cpu_total_joules": "CPU energy",
    "energy_cpu_pkg_joules": "package energy",
    "energy_cpu_ram_joules": "RAM energy",
    "energy_gpu_total_joules": "GPU energy",
} | {
    f"energy_gpu_{column.format(which)}": f"{word} GPU {noun}"
    for which, word in (("avg", "mean"), ("max", "peak"), ("min", "lowest"))
    for column, noun in (
        ("{}_watts", "power"),
        ("util_{}_percent", "utilisation"),
        ("temp_{}_celsius", "temp."),
    )
}


def node_name(column: str) -> str:
    prefix = PARAMETER_PREFIX if column.startswith(PARAMETER_PREFIX) else METRIC_PREFIX
    return short(_NAMES.get(column, column.removeprefix(prefix)), 100)


def graph_chart(graph: CausalGraph, stratum: Stratum) -> alt.LayerChart | alt.FacetChart:
    tiers = _tiers(stratum)
    layout = Layout([names for _, names in tiers])
    nodes = [
        {"x": x, "y": y, "name": node_name(name), "fill": _FILLS[title]}
        | {"bold": name == graph.outcome}
        for title, names in tiers
        for name in names
        for x, y in [layout.centre(name)]
    ]
    titles = [{"x": layout.x(n), "y": 8, "name": title} for n, (title, _) in enumerate(tiers)]
    edges = list(_edges(graph, stratum, layout))
    x = alt.X("x:Q", axis=None, scale=alt.Scale(domain=[0, WIDTH], nice=False))
    y = alt.Y("y:Q", axis=None, scale=alt.Scale(domain=[layout.height, 0], nice=False))
    colours = alt.Scale(domain=list(_COLOURS), range=list(_COLOURS.values()))
    dashes = alt.Scale(domain=list(_DASHES), range=list(_DASHES.values()))
    legend = alt.Legend(title=None, orient="bottom", symbolType="stroke", symbolSize=400)
    links = alt.Chart(theme.data(edges)).encode(x=x, y=y)
    boxes = alt.Chart(theme.data(nodes)).encode(x=x, y=y)
    text = boxes.encode(text="name:N", tooltip="name:N")
    font: dict[str, Any] = {"limit": NODE_WIDTH - 8, "fontSize": 12, "color": "#111"}
    return alt.layer(
        links.transform_flatten(["xs", "ys"], ["x", "y"])
        .transform_window(step="row_number()")
        .mark_line(strokeWidth=1.5)
        .encode(
            detail="edge:Q",
            order="step:Q",
            stroke=alt.Stroke("role:N", scale=colours, legend=legend),
            strokeDash=alt.StrokeDash("kind:N", scale=dashes, legend=legend),
            tooltip="text:N",
        ),
        links.transform_filter("datum.arrow")
        .mark_point(size=60, strokeWidth=0, opacity=1)
        .encode(
            fill=alt.Fill("role:N", scale=colours, legend=None),
            shape=alt.Shape("arrow:N", scale=None),
            tooltip="text:N",
        ),
        boxes.mark_rect(
            width=NODE_WIDTH, height=NODE_HEIGHT, cornerRadius=5, stroke="#8c959f", strokeWidth=1
        ).encode(fill=alt.Fill("fill:N", scale=None)),
        text.transform_filter("!datum.bold").mark_text(**font),
        text.transform_filter("datum.bold").mark_text(fontWeight="bold", **font),
        alt.Chart(theme.data(titles))
        .mark_text(fontWeight="bold", fontSize=12, color="#59636e")
        .encode(x=x, y=y, text="name:N"),
    ).properties(width=WIDTH, height=layout.height)


def _tiers(stratum: Stratum) -> list[tuple[str, list[str]]]:
    """Titles and nodes. A stratum lists no empty tier, so the title follows from the columns."""

    def title(names: tuple[str, ...]) -> str:
        results = any(n.startswith(METRIC_PREFIX) or n.endswith("_joules") for n in names)
        return "Outcomes" if results else "Mediators"

    tiers = [
        ("Settings", list(stratum.settings)),
        *((title(names), list(names)) for names in stratum.tiers),
        ("Derived", [definition.name for definition in stratum.definitions]),
    ]
    return [tier for tier in tiers if tier[1]]


def _edges(graph: CausalGraph, stratum: Stratum, layout: Layout) -> Iterator[dict[str, Any]]:
    paths = (path for effect in stratum.effects for path in effect.paths)
    leading = {step for p in paths if p.probability >= LIKELY for step in pairwise(p.nodes)}
    likely, unsteady, defined = _DASHES
    found = [
        (
            (edge.source, edge.target),
            unsteady if edge.changes_with_prior else likely,
            edge.probability >= CLEAR_DIRECTION * edge.adjacency,
            f"probability {edge.adjacency:.2f}",
        )
        for edge in likely_edges(graph, stratum)
    ]
    placed = {name for names in layout.columns for name in names}
    found += [
        ((part, definition.name), defined, True, defined)
        for definition in stratum.definitions
        for part in definition.parts
        if part in placed
    ]
    found.sort(key=lambda edge: edge[0] in leading)  # drawn last, on top
    for number, (ends, kind, directed, remark) in enumerate(found):
        xs, ys = zip(*layout.route(*ends), strict=True)
        arrow = "triangle-right" if xs[-1] > xs[-2] else "triangle-left"
        yield {
            "edge": number,
            "xs": list(xs),
            "ys": list(ys),
            "x": xs[-1],
            "y": ys[-1],
            "arrow": arrow if directed else None,
            "kind": kind,
            "role": list(_COLOURS)[ends not in leading],
            "text": f"{(' → ' if directed else ' — ').join(map(node_name, ends))}: {remark}",
        }
