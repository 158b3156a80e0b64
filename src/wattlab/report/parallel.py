"""Parallel runs against solo runs, in plain words."""

from collections.abc import Callable, Sequence

from wattlab.analysis.differences import CONFIDENCE
from wattlab.analysis.parallel import ParallelSummary, Ratio
from wattlab.report.text import columns, joules, seconds

_LEFT_OUT = {
    "failed": "that failed or timed out",
    "background_crashed": "whose background crashed",
    "background_idle": "whose background sat idle",
    "no_solo_run": "without a solo run that succeeded and was measured in the same way",
}


def parallel_lines(summaries: Sequence[ParallelSummary]) -> list[str]:
    lines = [line for summary in summaries for line in ("", *_model_lines(summary))]
    if any(summary.runs for summary in summaries):
        lines += [
            "",
            f"Ratios are means over solo/parallel pairs, with {CONFIDENCE:.0%} intervals. Marginal "
            "energy is what the run added to the background alone; it is small when the run "
            "mostly took the background's turn.",
        ]
    return lines


def _model_lines(summary: ParallelSummary) -> list[str]:
    lines = [
        f"Parallel runs of {summary.model} beside {summary.background!r} on {summary.host} "
        f"(usable runs: {summary.runs})"
    ]
    if summary.runs:
        lines += columns(
            [
                ("", "parallel ÷ solo", "pairs", "mean solo", "mean parallel", "method, scope"),
                _row("slowdown", summary.slowdown, seconds),
                _row("machine energy, background included", summary.machine_energy, joules),
                _row("foreground's share", summary.foreground_energy, joules),
                _row("marginal energy", summary.marginal_energy, joules),
            ]
        )
    return lines + [f"  {note}" for note in parallel_notes(summary)]


def parallel_notes(summary: ParallelSummary) -> list[str]:
    notes = []
    if summary.runs and summary.cpu_estimated:
        notes.append(
            "CPU energy is estimated from the CPU time of the run and its background. It "
            "leaves out idle power, so it cannot show what sharing a machine saves."
        )
    for reason, count in summary.left_out.items():
        runs = "1 run" if count == 1 else f"{count} runs"
        notes.append(f"Left out: {runs} {_LEFT_OUT.get(reason, reason)}.")
    return notes


def _row(name: str, ratio: Ratio | None, amount: Callable[[float], str]) -> tuple[str, ...]:
    if ratio is None:
        return (name, "unavailable", "0", "", "", "")
    interval = "" if ratio.low is None else f" [{ratio.low:.2f}, {ratio.high:.2f}]"
    label = f"{ratio.method}, {ratio.scope}" if ratio.method else ""
    if ratio.solo_scope != ratio.scope:
        label += f" (solo: {ratio.solo_scope})"
    means = amount(ratio.solo_mean), amount(ratio.parallel_mean)
    return (name, f"×{ratio.estimate:.2f}{interval}", str(ratio.pairs), *means, label)
