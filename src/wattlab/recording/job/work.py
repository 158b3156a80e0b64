"""The whole job's spans and rates of work."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from wattlab.recording.job.sums import Adder, sum_of_all
from wattlab.recording.results import Results
from wattlab.recording.work_counts import Work, counted_work, rate, total_energy
from wattlab.schema.summary import OutsideSpans, SpanSummary
from wattlab.timeline.intervals import Intervals, cover, joined
from wattlab.timeline.series import Window

# A rate is worth a note if the hosts' offsets lengthen its time by this share.
STRETCH_SHARE = 0.05


@dataclass(frozen=True)
class Nodes:
    results: Mapping[str, Results]
    shifts_s: Mapping[str, float]
    adder: Adder

    def aligned(self, node: str, window: Window) -> Window:
        return Window(window.start_s + self.shifts_s[node], window.end_s + self.shifts_s[node])

    def hull(self, windows: Mapping[str, Window]) -> Window:
        each = [self.aligned(node, window) for node, window in windows.items()]
        return Window(min(w.start_s for w in each), max(w.end_s for w in each))


def job_spans(nodes: Nodes) -> dict[str, SpanSummary]:
    """A name's energy is what each node drew during its own spans of that name."""
    by_name: dict[str, dict[str, SpanSummary]] = {}
    for node, found in nodes.results.items():
        for name, span in found.summary.spans.items():
            by_name.setdefault(name, {})[node] = span
    return {name: _span(nodes, name, each) for name, each in by_name.items()}


def _span(nodes: Nodes, name: str, each: dict[str, SpanSummary]) -> SpanSummary:
    spans = each.values()
    keys = dict.fromkeys(key for span in spans for key in span.counts)
    elsewhere = [node for node in nodes.results if node not in each]
    return SpanSummary(
        count=sum(span.count for span in spans),
        duration_s=_open_s(nodes, {name}),
        summed_duration_s=sum(span.summed_duration_s for span in spans),
        parents=tuple(dict.fromkeys(parent for span in spans for parent in span.parents)),
        counts={key: sum_of_all(span.counts.get(key, 0) for span in spans) for key in keys},
        energy=nodes.adder.parts({node: span.energy for node, span in each.items()}, elsewhere),
        own_energy=nodes.adder.parts({node: span.own_energy for node, span in each.items()}),
    )


def outside_spans(nodes: Nodes, names: Iterable[str], duration_s: float) -> OutsideSpans:
    summaries = {node: found.summary for node, found in nodes.results.items()}
    energies = {node: (found.outside_spans or found).energy for node, found in summaries.items()}
    outside_s = max(duration_s - _open_s(nodes, set(names)), 0.0)
    return OutsideSpans(outside_s, nodes.adder.parts(energies))


def _open_s(nodes: Nodes, names: set[str]) -> float:
    """The time for which a span of these names was open on any node."""
    aligned = []
    for node, found in nodes.results.items():
        times = joined([group.times for group in found.marks.spans if group.name in names])
        times, shift_s = times.clipped(found.window), nodes.shifts_s[node]
        aligned.append(Intervals(times.start_s + shift_s, times.end_s + shift_s))
    return float(cover(joined(aligned)).lengths_s.sum())


def job_work(nodes: Nodes) -> Work | None:
    """Counts add up, and are timed from the first on any node to the last on any."""
    works = {
        node: counted_work(found.marks, found.parts, found.window)
        for node, found in nodes.results.items()
        if found.marks.counted
    }
    if not works:
        return None
    rates, notes = {}, [note for work in works.values() for note in work.notes]
    for kind in dict.fromkeys(kind for work in works.values() for kind in work.rates):
        windows = {node: work.windows[kind] for node, work in works.items() if kind in work.windows}
        if any(kind in work.unusable for work in works.values()):
            continue
        whole, energies = nodes.hull(windows), {}
        for node, found in nodes.results.items():
            shift_s = nodes.shifts_s[node]  # a node that counts nothing draws power all the same
            own = windows.get(node) or Window(whole.start_s - shift_s, whole.end_s - shift_s)
            energies[node] = total_energy(found.parts, own.start_s, own.end_s)
        each = [works[node].rates[kind] for node in windows]
        count = sum(one.count or 0.0 for one in each)
        rates[kind] = rate(count, whole.duration_s, nodes.adder.figure(energies), each[0].basis)
        if idle := [node for node in nodes.results if node not in windows]:
            notes.append(f"No {kind} were counted on {', '.join(idle[:10])}.")
        longest_s = max(window.duration_s for window in windows.values())
        if whole.duration_s > (1 + STRETCH_SHARE) * longest_s:
            notes.append(
                f"The work took {whole.duration_s:.3g} s by the hosts' clocks, but at most "
                f"{longest_s:.3g} s on any one. If they worked in step, their clocks differ, and "
                "the rates per second and MFU are too low."
            )
    dtypes = dict.fromkeys(dtype for work in works.values() for dtype in work.dtypes)
    return Work(rates, tuple(dtypes), tuple(dict.fromkeys(notes)))
