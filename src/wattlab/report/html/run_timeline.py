"""A run over time: a panel for each quantity and a lane for each span name, on one axis."""

from pathlib import Path
from typing import Any

import altair as alt
import numpy as np

from wattlab.report.html import theme
from wattlab.report.html.page import Block, Chart, Note
from wattlab.report.html.run_traces import PANELS, POWER, Timeline, Trace, read_timeline
from wattlab.schema.summary import Summary
from wattlab.store import layout
from wattlab.timeline.intervals import Intervals
from wattlab.timeline.series import Floats
from wattlab.timeline.thinning import occupancy

MAX_LANES = 12
MAX_BARS = 600
MAX_COLOURS = 19
_COLOURS = {"CPU": theme.BLACK, "DRAM": theme.GREY, "Job": theme.RED}
_GPU_COLOURS = (theme.BLUE, theme.ORANGE, theme.GREEN, theme.PINK, theme.SKY)
_GPU_COLOURS_MORE = ("#332288", "#999933", "#882255")  # Paul Tol's, also made for colour blindness
_AXIS_ROOM = 52


def timeline_blocks(summary: Summary) -> list[Block]:
    if not any(Path(summary.path, layout.HOSTS).glob(f"*/{layout.HOST}")):
        return [Note("This folder holds a summary but no readings, so there is no timeline.")]
    timeline = read_timeline(summary)
    if timeline.duration_s <= 0 or not (timeline.traces or timeline.spans):
        return [Note("The record holds no readings, so there is no timeline.")]
    blocks: list[Block] = [Chart("timeline", _chart(timeline), _caption(timeline))]
    if any(trace.method == "estimated" for trace in timeline.traces):
        blocks.append(
            Note(
                f"The dotted CPU line is the job's CPU use × {summary.watts_per_thread:g} W. "
                "It is not a measurement, and says nothing about the machine's real power."
            )
        )
    return blocks


def _caption(timeline: Timeline) -> str:
    parts = ["Pinch or Ctrl-scroll to zoom, drag to move, double-click to reset."]
    if any(trace.kind == "Job" for trace in timeline.traces):
        parts.append("“Job” is the command's processes: busy CPU threads, and resident memory.")
    if any(trace.readings > len(trace.t_s) for trace in timeline.traces):
        parts.append(
            "Each line keeps the lowest and highest reading of each stretch of time, so it shows "
            "the range and every peak, not the mean."
        )
    if any(len(times.start_s) > MAX_BARS for times in timeline.spans.values()):
        parts.append("Where spans are too many to draw, a darker lane is open more of the time.")
    if len(timeline.spans) > MAX_LANES:
        parts.append(f"Of {len(timeline.spans)} span names, the {MAX_LANES} longest are drawn.")
    return " ".join(parts)


def _chart(timeline: Timeline) -> alt.VConcatChart:
    unit, unit_s = next(
        (unit, unit_s)
        for unit, unit_s in (("h", 3600), ("min", 60), ("s", 1))
        if timeline.duration_s >= 5 * unit_s or unit_s == 1
    )
    panels = [
        _panel(name, traces, timeline.traces, unit_s)
        for name in PANELS
        if (traces := [trace for trace in timeline.traces if trace.panel == name])
    ]
    if timeline.spans:
        panels.insert(0, _lanes(timeline, unit_s))
    zoom = alt.selection_interval(name="zoom", encodings=["x"], bind="scales", zoom=theme.ZOOM)
    scale = alt.Scale(domain=[0, timeline.duration_s / unit_s], nice=False)
    for place, panel in enumerate(panels):
        last = place == len(panels) - 1
        axis = alt.Axis(title=f"Time ({unit})" if last else None, labels=last, ticks=last)
        panels[place] = panel.encode(x=alt.X("t:Q", scale=scale, axis=axis)).add_params(zoom)
    chart: alt.VConcatChart = alt.vconcat(*panels, spacing=14).resolve_scale(x="shared")
    return chart


def _panel(title: str, traces: list[Trace], every: list[Trace], unit_s: int) -> alt.Chart:
    crowded = len({trace.name for trace in every}) > MAX_COLOURS
    kinds = {trace.kind if crowded else trace.name: trace.kind for trace in every}
    gpus = [name for name, kind in kinds.items() if kind == "GPU"]
    palette = (*_GPU_COLOURS, *_GPU_COLOURS_MORE)
    colours = {name: palette[place % len(palette)] for place, name in enumerate(gpus)}
    colours |= {name: _COLOURS[kind] for name, kind in kinds.items() if kind != "GPU"}
    rows = [
        {
            "name": trace.name,
            "colour": trace.kind if crowded else trace.name,
            "obtained": theme.obtained(trace.method),
            "t": _rounded(trace.t_s / unit_s, 3 if unit_s == 1 else 5),
            "value": _rounded(trace.values, 3),
        }
        for trace in traces
    ]
    sparse = any(len(trace.t_s) < 3 for trace in traces)
    # With filled points, the legend of dashes would be blank.
    point = alt.OverlayMarkDef(filled=False, strokeWidth=1.5) if sparse else False
    chart: alt.Chart = (
        alt.Chart(theme.data(rows), width=theme.WIDTH, height=150 if title == POWER else 95)
        .transform_flatten(["t", "value"])
        .mark_line(clip=True, strokeWidth=1.3, point=point, aria=False)
        .encode(
            y=alt.Y("value:Q", title=title, axis=alt.Axis(tickCount=4, minExtent=_AXIS_ROOM)),
            color=alt.Color(
                "colour:N",
                scale=alt.Scale(domain=list(colours), range=list(colours.values())),
                legend=alt.Legend(title=None, columns=4, symbolType="stroke", symbolStrokeWidth=3),
            ),
            detail="name:N",
            tooltip=alt.Tooltip("name:N"),
            **theme.by_method((trace.method for trace in every), filled=False),
        )
    )
    return chart


def _lanes(timeline: Timeline, unit_s: int) -> alt.Chart:
    longest = sorted(timeline.spans, key=lambda name: -timeline.spans[name].lengths_s.sum())
    names = [name for name in timeline.spans if name in longest[:MAX_LANES]]
    rows = [
        {"name": name} | _bars(timeline.spans[name], timeline.duration_s, unit_s) for name in names
    ]
    chart: alt.Chart = (
        alt.Chart(theme.data(rows), width=theme.WIDTH, height=20 * len(names))
        .transform_flatten(["t", "end", "shade"])
        .mark_bar(clip=True, color="#56657a", height=14, minBandSize=1, aria=False)
        .encode(
            x2="end:Q",
            y=alt.Y("name:N", sort=None, title=None, axis=alt.Axis(labelLimit=90, ticks=False)),
            opacity=alt.Opacity("shade:Q", scale=None),
            tooltip=alt.Tooltip("name:N"),
        )
    )
    return chart


def _bars(times: Intervals, duration_s: float, unit_s: int) -> dict[str, Any]:
    if len(times.start_s) <= MAX_BARS:
        # Two shades in turn tell one span from the next.
        start_s, end_s = times.start_s, times.end_s
        shade = np.resize([0.9, 0.6], len(start_s))
    else:
        edges_s = np.linspace(0, duration_s, MAX_BARS + 1)
        share = occupancy(times, edges_s)
        start_s, end_s = edges_s[:-1][share > 0], edges_s[1:][share > 0]
        shade = 0.15 + 0.75 * share[share > 0]
    return {
        "t": _rounded(start_s / unit_s, 6),
        "end": _rounded(end_s / unit_s, 6),
        "shade": _rounded(shade, 2),
    }


def _rounded(values: Floats, digits: int) -> list[float | None]:
    return [None if value != value else value for value in values.round(digits).tolist()]
