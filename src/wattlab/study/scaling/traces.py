"""Communication's share of the time in a trace."""

from pathlib import Path

from wattlab.efficiency.communication import busy_s, exposed_s, extent_s
from wattlab.formats.profiler_trace import DeviceTrace, read_trace
from wattlab.schema.scaling import Communication


def communication_in(path: Path) -> list[Communication]:
    return [_describe(str(path), trace) for trace in read_trace(path)]


def _describe(source: str, trace: DeviceTrace) -> Communication:
    whole_s = extent_s(source, trace.compute, trace.communication, trace.other)
    all_s, bare_s = busy_s(trace.communication), exposed_s(trace.communication, trace.compute)
    return Communication(
        source=source,
        rank=trace.rank,
        world_size=trace.world_size,
        device=trace.device,
        backends=trace.backends,
        duration_s=whole_s,
        compute_s=busy_s(trace.compute),
        communication_s=all_s,
        exposed_s=bare_s,
        share=all_s / whole_s,
        exposed_share=bare_s / whole_s,
    )
