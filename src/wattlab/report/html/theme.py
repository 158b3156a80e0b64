"""The look that all charts share.

Users' names go into a chart as values in its data, or as titles. A field's name and an expression
are code to Vega, so they are always ours.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import altair as alt

WIDTH = 720
"""A chart of this width, or a column of such charts, is fitted to the window."""
ZOOM = "wheel![event.ctrlKey]"
"""A pinch, or Ctrl and the wheel: the wheel alone scrolls the page."""
# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000", "#999999")
BLUE, ORANGE, GREEN, PINK, SKY, RED, BLACK, GREY = PALETTE
FONT = "Helvetica, Arial, Liberation Sans, Noto Sans CJK SC, PingFang SC, sans-serif"

_KINDS = ("measured", "apportioned", "estimated")
_DASHES = dict(zip(_KINDS, ([1, 0], [7, 3], [2, 2]), strict=True))
_FILLS = dict(zip(_KINDS, (1.0, 0.45, 0.12), strict=True))
_LABELS = {"labelFontSize": 12, "titleFontSize": 12, "labelColor": "#444", "titleColor": "#222"}
CONFIG: dict[str, Any] = {
    "font": FONT,
    "background": "white",
    "view": {"stroke": None},
    "mark": {"color": BLUE},
    "range": {"category": PALETTE, "heatmap": {"scheme": "viridis"}, "ramp": {"scheme": "viridis"}},
    "axis": _LABELS | {"gridColor": "#ececec", "domainColor": "#bbb", "tickColor": "#bbb"},
    "axisQuantitative": {"tickCount": 6},
    "legend": _LABELS | {"orient": "top", "labelLimit": 220},
    "title": {"anchor": "start", "fontSize": 13},
}


def data(rows: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Rows for `alt.Chart`, with what is not finite as missing. Encodings must name their type."""
    return {"values": [{key: _finite(value) for key, value in row.items()} for row in rows]}


def _finite(value: Any) -> Any:
    value = value.item() if hasattr(value, "item") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def obtained(method: str) -> str:
    """The value for a row's `obtained` field."""
    return "measured" if method in ("counter", "integrated") else method


def by_method(methods: Iterable[str], *, filled: bool = True) -> dict[str, Any]:
    """Encodings of the field `obtained`: what is not measured is dashed, and paler if `filled`.

    Give bars and points a `stroke`, or the dashes have no outline to show on.
    """
    found = set(map(obtained, methods))
    kinds = [kind for kind in _KINDS if kind in found]
    legend = alt.Legend(title=None, symbolStrokeColor="#444", symbolStrokeWidth=1.5)
    if filled:
        legend.symbolType, legend.symbolFillColor = "square", "#444"
        # Vega's legends ignore `fillOpacity`.
        legend.symbolOpacity = alt.ExprRef(
            "datum.value == 'measured' ? 1 : datum.value == 'apportioned' ? 0.5 : 0.25"
        )
    else:
        legend.symbolType, legend.symbolSize = "stroke", 300
    shown = None if found <= {"measured"} else legend

    def scale(looks: Mapping[str, Any]) -> alt.Scale:
        return alt.Scale(type="ordinal", domain=kinds, range=[looks[kind] for kind in kinds])

    dashed = {"strokeDash": alt.StrokeDash("obtained:N", scale=scale(_DASHES), legend=shown)}
    pale = {"fillOpacity": alt.FillOpacity("obtained:N", scale=scale(_FILLS), legend=shown)}
    return dashed | pale if filled else dashed
