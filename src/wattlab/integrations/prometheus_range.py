"""GPU readings from Prometheus over a range of time, fetched in pieces that it will accept."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
from pydantic_core import from_json

from wattlab.formats.gpu_metrics import METRICS, Labelling
from wattlab.integrations.metrics_server import Server
from wattlab.integrations.time_range import TimeRange
from wattlab.timeline.series import Floats
from wattlab.timeline.telemetry import Telemetry

MAX_POINTS = 10**8
MAX_STEPS = 10**6
_STEPS_PER_QUERY = 10_000  # Prometheus refuses more than 11,000
_POINTS_PER_QUERY = 10**6
# Fetched only where some board lacks the quantity that they stand in for.
_STAND_INS = {
    "engine_percent": "util_percent",
    "memory_util_percent": "memory_bandwidth_percent",
    "memory_free_bytes": "memory_total_bytes",
}
_VALUES = b'"values":[['  # cannot occur inside a JSON string, where quotes are escaped


def selector(names: str, labelling: Labelling) -> str:
    """A JSON string is a PromQL string too, so a value is only ever compared."""
    wanted = [f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in labelling.select]
    return "{" + ",".join([f'__name__=~"{names}"', *wanted]) + "}"


def read_prometheus(server: Server, span: TimeRange, labelling: Labelling) -> Telemetry | None:
    """`None` if the server is no Prometheus."""
    bounds = {"start": f"{span.start_s - 300:.3f}", "end": f"{span.end_s:.3f}"}
    query = {"match[]": selector("|".join(METRICS), labelling), **bounds}
    status, body = server.get("/api/v1/series", query)
    if status in (200, 404) and not body.lstrip().startswith(b"{"):
        return None
    telemetry = Telemetry("utc")
    try:
        boards = _boards(_data(server, status, body), labelling)
        if span.steps > MAX_STEPS or span.steps * sum(boards.values()) > MAX_POINTS:
            raise server.error(
                f"would give more than {MAX_POINTS:,} points or {MAX_STEPS:,} steps. "
                "Give a longer --step, a shorter range, or --select."
            )
        queries = [
            q for name, count in boards.items() for q in _queries(name, count, span, labelling)
        ]
        with ThreadPoolExecutor(1) as pool:  # the next reply is prepared while this one is parsed
            ahead = (pool.submit(server.get, "/api/v1/query_range", query) for query in queries)
            coming = next(ahead, None)
            while coming:
                reply, coming = coming.result(), next(ahead, None)
                _add(telemetry, server, *reply, labelling)
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, RecursionError):
        raise server.error("does not answer as Prometheus does. Check the URL.") from None
    if not any(len(trace.t_s) for trace in telemetry.traces):
        raise server.error(
            "has no GPU readings from dcgm-exporter or wattlab exporter in that range. "
            "Check --start, --end and --select."
        )
    return telemetry


def _boards(series: list[Mapping[str, str]], labelling: Labelling) -> dict[str, int]:
    """The metrics worth fetching, and how many boards or MIG instances have each."""
    by_name, by_quantity = defaultdict(set), defaultdict(set)
    for labels in series:
        with suppress(ValueError):
            origin = labelling.origin(labels, "")
            by_name[labels["__name__"]].add((origin.board, origin.instance))
            by_quantity[METRICS[labels["__name__"]][0]].add((origin.board, origin.instance))
    return {
        name: len(boards)
        for name, boards in by_name.items()
        if not boards <= by_quantity[_STAND_INS.get(METRICS[name][0], "")]
    }


def _queries(
    name: str, boards: int, span: TimeRange, labelling: Labelling
) -> Iterator[dict[str, str]]:
    size = max(1, min(_STEPS_PER_QUERY, _POINTS_PER_QUERY // boards))
    for first in range(0, span.steps, size):
        last = min(first + size, span.steps) - 1
        yield {
            "query": selector(name, labelling),
            "start": f"{span.start_s + first * span.step_s:.3f}",
            "end": f"{span.start_s + last * span.step_s:.3f}",
            "step": f"{round(span.step_s * 1000)}ms",
        }


def _data(server: Server, status: int, body: bytes, notes: list[str] | None = None) -> Any:
    reply = json.loads(body) if body.lstrip().startswith(b"{") else {}
    if status != 200 or reply["status"] != "success":
        raise server.error(
            f"answered {status} ({{}}). Check the server, or ask for less with --step or --select.",
            reply.get("error") or body[:10_000].decode(errors="replace"),
        )
    if reply.get("warnings") and notes is not None:
        notes.append(str(server.error("warns: {}", reply["warnings"][0])))
    return reply["data"]


def _add(
    telemetry: Telemetry, server: Server, status: int, body: bytes, labelling: Labelling
) -> None:
    """The points are cut out and parsed as flat numbers, several times faster than as pairs."""
    head, *pieces = body.split(_VALUES)
    cuts = [piece.partition(b"]]") for piece in pieces]
    outline = head + b"".join(b'"values":%d%b' % (n, cut[2]) for n, cut in enumerate(cuts))
    shared_s: Floats = np.empty(0)
    for series in _data(server, status, outline, telemetry.notes)["result"]:
        points = series["values"]
        pairs = _numbers(cuts[points][0]) if isinstance(points, int) else np.array(points, float)
        t_s, values = pairs.reshape(-1, 2).T
        if not np.array_equal(t_s, shared_s):
            shared_s = t_s.copy()
        quantity, scale = METRICS[series["metric"]["__name__"]]
        try:
            origin = labelling.origin(series["metric"], server.host)
        except ValueError:
            telemetry.skipped["values"] += len(values)
        else:
            telemetry.add(origin, quantity, shared_s, values * scale)


def _numbers(points: bytes) -> Floats:
    flat = points.translate(None, b'[]"').replace(b"+Inf", b"NaN").replace(b"-Inf", b"NaN")
    return np.array(from_json(b"[%b]" % flat), dtype=float)
