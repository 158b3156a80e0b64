"""How much of a traced stretch went on communication, and how much of that held up the work."""

from collections.abc import Sequence

from wattlab.errors import WattlabError
from wattlab.schema.scaling import Communication
from wattlab.timeline.intervals import Intervals, cover, joined

# Ranks whose exposed shares lie further apart than this are waiting for one another.
UNEVEN_SHARE = 0.15


def busy_s(*parts: Intervals) -> float:
    """The time for which at least one interval is open."""
    return float(cover(joined(parts)).lengths_s.sum())


def exposed_s(communication: Intervals, compute: Intervals) -> float:
    return float(cover(cover(communication), less=cover(compute)).lengths_s.sum())


def extent_s(source: str, *parts: Intervals) -> float:
    whole = joined(parts)
    length_s = float(whole.end_s.max() - whole.start_s.min())
    if length_s <= 0:
        raise WattlabError(f"{source} covers no time. Profile at least one whole step.")
    return length_s


def of_largest_job(traces: Sequence[Communication]) -> list[Communication]:
    largest = max((trace.world_size or 0 for trace in traces), default=0)
    return [trace for trace in traces if (trace.world_size or 0) == largest and trace.backends]


def trace_warnings(traces: Sequence[Communication]) -> list[str]:
    warnings = [
        f"{trace.source} has no NCCL or gloo transfer on {trace.device}, so it is left out of the "
        "diagnosis. Other backends and custom collective kernels are not recognised."
        for trace in traces
        if not trace.backends
    ]
    if not (job := sorted(of_largest_job(traces), key=lambda trace: trace.exposed_share)):
        return warnings
    least, most = job[0], job[-1]
    if most.exposed_share - least.exposed_share > UNEVEN_SHARE:
        late = least.source if least.rank is None else f"rank {least.rank}"
        warnings.append(
            f"Exposed communication ranges from {least.exposed_share:.0%} to "
            f"{most.exposed_share:.0%}. The others seem to be waiting for {late}: look at its "
            "data loading and its share of the work before the network."
        )
    seen = len({trace.rank for trace in job})
    if least.world_size and seen < least.world_size:
        warnings.append(
            f"The traces cover {seen} of {least.world_size} ranks. Waiting for a slower rank looks "
            "like communication; give every rank's trace to tell them apart."
        )
    return warnings
