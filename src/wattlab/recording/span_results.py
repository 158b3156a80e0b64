"""Time, counts and energy for each span name."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from wattlab.recording.meters import Meter
from wattlab.recording.parts import Parts
from wattlab.schema.summary import EnergyParts, OutsideSpans, SpanSummary
from wattlab.store.marks import Marks
from wattlab.timeline.apportion import Divider, Division, Share
from wattlab.timeline.energy import Energy, unavailable
from wattlab.timeline.segments import cut
from wattlab.timeline.series import Window

REASONS = {
    "fit": "shorter than the sensor resolves, so divided by the fitted power of each name",
    "time": "divided by time, because this name's power cannot be told apart from the others' "
    "(too few repeats, a rhythm that locks to the sensor's, or concurrent spans)",
}
# Power readings can be means over a second, so spans count as long from eight times this.
POWER_STEP_S = 0.5
# With spans this long, the work still queued on a GPU at their edges hardly matters.
GPU_LAG_S = 5.0


@dataclass(frozen=True)
class SpanResults:
    spans: dict[str, SpanSummary]
    outside: OutsideSpans | None
    warnings: tuple[str, ...] = ()


def span_results(marks: Marks, parts: Parts, window: Window) -> SpanResults:
    if not marks.spans or window.duration_s <= 0:
        return SpanResults({}, None)
    segments = cut(marks.spans, window)
    divider = Divider(segments)
    divisions = {device: _divide(divider, meter) for device, meter in parts.meters.items()}

    def energy(pick: Callable[[Division], Share]) -> EnergyParts:
        return parts.add_up(lambda device: _figure(parts.meters[device], divisions[device], pick))

    def describe(name: str) -> SpanSummary:
        groups = [group for group in marks.spans if group.name == name]
        return SpanSummary(
            count=sum(len(group.times.start_s) for group in groups),
            duration_s=segments.open[name].sum(segments.edges_s),
            summed_duration_s=sum(float(g.times.clipped(window).lengths_s.sum()) for g in groups),
            parents=tuple(group.parent for group in groups if group.parent is not None),
            counts=marks.counts[name],
            energy=energy(lambda division: division.whole[name]),
            own_energy=energy(lambda division: division.own[name]),
        )

    spans = {name: describe(name) for name in segments.open}
    outside = OutsideSpans(divider.outside_s, energy(lambda division: division.outside))
    ahead = [
        name
        for name, found in spans.items()
        if name in marks.gpu_ahead and found.summed_duration_s < GPU_LAG_S * found.count
    ]
    warning = (
        f"These spans did not wait for the GPU, so their work may have run under a later name: "
        f"{', '.join(ahead[:10])}. Give them sync=True."
    )
    return SpanResults(spans, outside, (warning,) if ahead and parts.gpu else ())


def _divide(divider: Divider, meter: Meter) -> Division | None:
    if meter.curve is None:
        return None
    if meter.method == "integrated":
        return divider.divide(meter.curve, may_fit=False, step_s=POWER_STEP_S)
    return divider.divide(meter.curve, may_fit=True)


def _figure(meter: Meter, division: Division | None, pick: Callable[[Division], Share]) -> Energy:
    if division is None:
        return unavailable(meter.reason or "there are no readings")
    share = pick(division)
    if share.basis == "difference":
        return meter.figure(share.amount, share.coverage)
    if meter.method == "estimated":  # weaker still, and with a range that dwarfs the fit's
        reason = f"{meter.reason}; {REASONS[share.basis]}"
        return replace(meter, reason=reason).figure(share.amount, share.coverage)
    divided = replace(meter, method="apportioned", reason=REASONS[share.basis])
    energy = divided.figure(share.amount, share.coverage)
    if energy.joules is None or share.margin is None:
        return energy
    low_j, high_j = max(share.amount - share.margin, 0.0), share.amount + share.margin
    return replace(energy, low_j=low_j, high_j=high_j)
