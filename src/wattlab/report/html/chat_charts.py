"""Charts of a chat's timing."""

from collections.abc import Sequence

import altair as alt
import numpy as np

from wattlab.report.html import theme
from wattlab.report.html.page import Chart
from wattlab.timeline.thinning import thin
from wattlab.tokens.records import Interaction, TokenReport

MAX_POINTS = 4_000
MAX_TURNS = 30
_TEXT_CHARACTERS = 40


def token_times(report: TokenReport) -> Chart | None:
    unit = report.summary.timed_unit
    tokens = [(turn, token) for turn in report.interactions for token in turn.tokens]
    times_ms = np.array([token.generation_time_ms for _, token in tokens])
    # A logarithmic axis has no place for 0.
    drawn = np.flatnonzero(times_ms > 0)
    if not len(drawn):
        return None
    places, _ = thin(drawn.astype(float), times_ms[drawn], MAX_POINTS // 2, np.inf)
    rows = [
        {
            "number": place + 1,
            "ms": float(f"{token.generation_time_ms:.4g}"),
            "phase": "first (prefill)" if token.chunk == turn.tokens[0].chunk else "later (decode)",
            "turn": turn.interaction_id,
            "text": (token.token_text or "")[:_TEXT_CHARACTERS],
        }
        for place in map(int, places)
        for turn, token in [tokens[place]]
    ]
    phases = ["first (prefill)", "later (decode)"]
    chart = (
        alt.Chart(theme.data(rows), width=theme.WIDTH, height=240)
        .mark_point(filled=True, size=45 if len(rows) < 500 else 16, opacity=0.85, clip=True)
        .encode(
            x=alt.X("number:Q", title=f"{unit.title()}, in order", axis=alt.Axis(tickMinStep=1)),
            y=alt.Y("ms:Q", title="Time (ms, logarithmic)", scale=alt.Scale(type="log", padding=8)),
            color=alt.Color(
                "phase:N",
                title=None,
                scale=alt.Scale(domain=phases, range=[theme.ORANGE, theme.BLUE]),
            ),
            shape=alt.Shape(
                "phase:N", title=None, scale=alt.Scale(domain=phases, range=["diamond", "circle"])
            ),
            tooltip=["turn:Q", "text:N", "ms:Q"],
        )
        .add_params(alt.selection_interval(encodings=["x"], bind="scales", zoom=theme.ZOOM))
    )
    caption = f"Point at a {unit} to see its text. Pinch or Ctrl-scroll to zoom."
    if len(rows) < len(drawn):
        caption += (
            f" Of {len(tokens):,} {unit}s, the slowest and fastest of each stretch are drawn."
        )
    return Chart(f"time per {unit}", chart, caption)


def percentiles(report: TokenReport) -> Chart | None:
    if (gaps := report.summary.gap_ms) is None:
        return None
    marks = {"min": gaps.min, "P50": gaps.p50, "mean": gaps.mean, "P95": gaps.p95}
    marks |= {"P99": gaps.p99, "max": gaps.max}
    rows = [{"name": name, "ms": ms, "label": f"{ms:,.2f} ms"} for name, ms in marks.items()]
    base = alt.Chart().encode(
        x=alt.X("ms:Q", title=f"Gap between {report.summary.timed_unit}s (ms)"),
        y=alt.Y("name:N", sort=None, title=None),
    )
    labels = base.mark_text(align="left", dx=5, color="#222").encode(text="label:N")
    chart = alt.layer(base.mark_bar(height=16), labels, data=theme.data(rows))
    caption = f"Over {gaps.count:,} gaps. The wait for a reply's first token is not among them."
    return Chart("percentiles", chart.properties(width=theme.WIDTH, height=24 * len(rows)), caption)


def phases(turns: Sequence[Interaction]) -> Chart | None:
    timed = [turn for turn in turns if turn.ttft_ms is not None]
    if not timed:
        return None
    names = ["encode", "prefill", "decode", "closing"]
    rows = [
        {"turn": turn.interaction_id, "phase": name, "order": order, "ms": ms}
        for turn in timed[-MAX_TURNS:]
        for order, (name, ms) in enumerate(zip(names, _phases_ms(turn), strict=True))
    ]
    colours = alt.Scale(domain=names, range=[theme.GREEN, theme.ORANGE, theme.BLUE, theme.GREY])
    chart = (
        alt.Chart(theme.data(rows), width=theme.WIDTH, height=26 * len(rows) // len(names))
        .mark_bar(height=18)
        .encode(
            x=alt.X("ms:Q", title="Time (ms)"),
            y=alt.Y("turn:O", title="Turn"),
            color=alt.Color("phase:N", title=None, scale=colours),
            order="order:Q",
            tooltip=["phase:N", alt.Tooltip("ms:Q", format=",.2f")],
        )
    )
    caption = (
        "Encode is tokenising. Prefill runs to the first token, decode from there to the last, "
        "and closing is what follows."
    )
    if len(timed) > MAX_TURNS:
        caption += f" The last {MAX_TURNS} of {len(timed):,} turns are drawn."
    return Chart("prefill and decode", chart, caption)


def _phases_ms(turn: Interaction) -> tuple[float, ...]:
    prefill_ms = (turn.ttft_ms or 0.0) - turn.encode_time_ms
    return turn.encode_time_ms, prefill_ms, turn.inference_time_ms - prefill_ms, turn.decode_time_ms
