"""GPUs against time. In a large cluster a row is the mean of several."""

import math
from collections.abc import Sequence
from itertools import groupby, zip_longest
from statistics import fmean

import altair as alt

from wattlab.report.html import theme
from wattlab.report.html.limits import short
from wattlab.schema.cluster import DeviceUsage, Window

MAX_ROWS = 128
QUANTITIES = {
    "util_percent": "Utilisation (%)",
    "power_w": "Power per GPU (W)",
    "tensor_active_percent": "Tensor activity (%)",
}
Row = tuple[str, Sequence[DeviceUsage]]


def heat_rows(devices: Sequence[DeviceUsage], names: dict[str, str]) -> tuple[list[Row], str]:
    """Labelled rows, and a sentence on what they are."""
    if len(devices) <= MAX_ROWS:
        return [(names[device.id], [device]) for device in devices], "A row is a GPU."
    nodes = [list(own) for _, own in groupby(devices, key=lambda device: device.node)]
    each = math.ceil(len(nodes) / MAX_ROWS)
    groups = (nodes[start : start + each] for start in range(0, len(nodes), each))
    rows: list[Row] = [(g[0][0].node, [device for node in g for device in node]) for g in groups]
    whose = "a node's GPUs" if each == 1 else f"the GPUs of {each} nodes, named after the first"
    return rows, f"A row is the mean of {whose}."


def heat_map(rows: Sequence[Row], window: Window, quantity: str) -> alt.Chart | None:
    """`None` if the quantity was never read. A bin without a reading is left blank."""
    values = [
        {"row": f"{place}|{short(label, 60)}", "name": short(label, 60), "value": means}
        | {"bin": list(range(len(means)))}
        for place, (label, devices) in enumerate(rows)
        for means in [_means([getattr(device.series, quantity) for device in devices])]
    ]
    if not any(row["value"] for row in values):
        return None
    title, step = _time_axis(window)
    labels = [str(row["row"]) for row in values]
    axis = alt.Axis(
        values=labels[:: math.ceil(len(labels) / 32)],
        labelExpr="slice(datum.value, indexof(datum.value, '|') + 1)",
        labelLimit=130,
        domain=False,
    )
    scale = alt.Scale(domain=[0, 100]) if quantity.endswith("percent") else alt.Scale(zero=True)
    time = alt.Scale(domain=[0, step * window.bins], nice=False)
    chart: alt.Chart = (
        alt.Chart(theme.data(values))
        .transform_flatten(["bin", "value"])
        .transform_filter("isValid(datum.value)")
        .transform_calculate(start=f"datum.bin * {step}", end=f"(datum.bin + 1) * {step}")
        .mark_rect(strokeWidth=0.6, aria=False)
        .encode(
            x=alt.X("start:Q", title=title, scale=time, axis=alt.Axis(grid=False)),
            x2="end:Q",
            y=alt.Y("row:N", scale=alt.Scale(domain=labels), axis=axis, title=None),
            fill=alt.Fill("value:Q", scale=scale, title=QUANTITIES[quantity]),
            stroke=alt.Stroke("value:Q", scale=scale, title=QUANTITIES[quantity]),
            tooltip=["name:N", "value:Q"],
        )
        .properties(width=theme.WIDTH, height=min(22 * len(rows), 512))
    )
    return chart


def _means(series: Sequence[Sequence[float | None]]) -> list[float | None]:
    bins = ([v for v in values if v is not None] for values in zip_longest(*series))
    return [round(fmean(read), 1) if read else None for read in bins]


def _time_axis(window: Window) -> tuple[str, float]:
    """Its title, and the width of a bin in its unit."""
    if not window.duration_s:
        return "Readings, in order (they have no times)", 1.0
    units = (("Days", 86_400), ("Hours", 3600), ("Minutes", 60))
    name, unit_s = next((u for u in units if window.duration_s >= 3 * u[1]), ("Seconds", 1))
    title = f"{name} from {window.start or 'the first reading'}"
    return title, window.duration_s / unit_s / max(window.bins, 1)
