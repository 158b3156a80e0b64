"""Effects with their intervals, on a scale on which halving and doubling are equally far."""

import math
from collections.abc import Sequence
from typing import Any

import altair as alt

from wattlab.analysis.phrases import amount, change
from wattlab.analysis.results import Term
from wattlab.analysis.sensitivity import is_clear
from wattlab.report.html import theme
from wattlab.report.html.limits import short
from wattlab.report.html.study.analysed import Fit

_ROW_PX = 42
# Intervals that reach beyond this factor run off the chart; their labels give the ends.
_WIDEST = 20.0
_COLOURS = {"clear": theme.BLUE, "could be chance": theme.ORANGE, "no clear effect": "#808080"}
# For a chart that spans up to the first factor: the ticks, as changes in percent.
_TICKS = (
    (1.15, (-10, -5, -2, 0, 2, 5, 10)),
    (1.8, (-40, -30, -20, -10, 0, 10, 20, 30, 40, 50, 75)),
    (5, (-75, -50, -25, 0, 25, 50, 100, 200, 300)),
    (math.inf, (-90, -75, -50, 0, 100, 300, 900)),
)


def size(term: Term) -> float:
    """Of the change that its phrase names, on the log scale."""
    return abs(change(term)[1] * term.estimate)


def forest(entries: Sequence[tuple[str, Fit, Term]]) -> alt.LayerChart | alt.FacetChart:
    """A row for each label."""
    rows, ends = [], [1.0]
    for place, (label, fit, term) in enumerate(entries):
        step = change(term)[1]
        logs = (step * b for b in (term.estimate, term.low, term.high))
        mid, low, high = (math.exp(min(max(b, -10), 10)) for b in logs)
        ends += [low, high]
        unclear = "no clear effect" if term.low <= 0 <= term.high else "could be chance"
        rows.append(
            {"place": place, "mid": mid, "low": low, "high": high}
            | {"label": short(label, 200), "amount": amount(term, step, "log")}
            | {"verdict": "clear" if is_clear(term) else unclear}
            | {"obtained": theme.obtained(fit.look)}
        )
    least, most = max(min(ends), 1 / _WIDEST), min(max(ends), _WIDEST)
    margin = max((most / least) ** 0.06, 1.005)
    least, most = least / margin, most * margin
    changes = next(ticks for span, ticks in _TICKS if most / least <= span)
    axis = alt.Axis(
        values=[1 + c / 100 for c in changes if least <= 1 + c / 100 <= most],
        labelExpr="datum.value == 1 ? '0' : format(datum.value - 1, '+.0%')",
        title=f"Change in {' or '.join(dict.fromkeys(fit.noun for _, fit, _ in entries))}",
        labelOverlap=True,
        tickCount=len(changes),  # with fewer, Vega drops every other value, and perhaps the 0
    )
    scale = alt.Scale(type="log", domain=[least, most], nice=False)
    verdicts = [v for v in _COLOURS if any(row["verdict"] == v for row in rows)]
    colours = alt.Scale(domain=verdicts, range=[_COLOURS[v] for v in verdicts])
    looks = theme.by_method(fit.look for _, fit, _ in entries)
    base = alt.Chart().encode(
        y=alt.Y("place:Q", axis=None, scale=alt.Scale(domain=[len(rows) - 0.6, -0.7], nice=False)),
        tooltip=[alt.Tooltip("label:N", title="change"), alt.Tooltip("amount:N", title="energy")],
    )
    marks = base.encode(stroke=alt.Stroke("verdict:N", scale=colours, title=None))
    zero = alt.Chart(theme.data([{"mid": 1}])).mark_rule(color="#999")
    font: dict[str, Any] = {"dy": -16, "fontSize": 13, "color": "#222"}
    return alt.layer(
        zero.encode(x=alt.X("mid:Q", scale=scale, axis=axis)),
        marks.mark_rule(strokeWidth=2.5, clip=True).encode(
            x="low:Q", x2="high:Q", strokeDash=looks["strokeDash"]
        ),
        marks.mark_point(size=110, strokeWidth=2, opacity=1, fill="white", clip=True).encode(
            x="mid:Q"
        ),
        marks.mark_point(size=110, strokeWidth=0, opacity=1, clip=True).encode(
            x="mid:Q",
            fill=alt.Fill("verdict:N", scale=colours, title=None),
            fillOpacity=looks["fillOpacity"],
        ),
        base.mark_text(align="left", limit=alt.ExprRef("width - 135"), **font).encode(
            x=alt.value(0), text="label:N"
        ),
        base.mark_text(align="right", fontWeight="bold", **font).encode(
            x=alt.value("width"), text="amount:N"
        ),
        data=theme.data(rows),
    ).properties(width=theme.WIDTH, height=_ROW_PX * len(rows) + 6)
