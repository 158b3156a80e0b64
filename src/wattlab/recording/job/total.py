"""The summary of a whole job, from those of its nodes."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from wattlab.recording.hardware_stats import combined_hardware
from wattlab.recording.job import sums
from wattlab.recording.job.cards import JobCards
from wattlab.recording.job.clock import Alignment, align
from wattlab.recording.job.node import work_out_node
from wattlab.recording.job.work import Nodes, job_spans, job_work, outside_spans
from wattlab.recording.results import Results
from wattlab.recording.throughput import throughput_of
from wattlab.schema.summary import JobSummary, NodeSummary, Summary
from wattlab.store.job import JobRecord, open_job


def work_out_job(folder: Path) -> Results:
    job = open_job(folder)
    results = {name: work_out_node(name, records) for name, records in job.nodes.items()}
    each = {name: found.summary for name, found in results.items()}
    summaries = list(each.values())
    clocks = align(
        {name: records[0].host for name, records in job.nodes.items()},
        {name: summary.duration_s for name, summary in each.items()},
    )
    adder = sums.Adder((*job.missing, *_cut_short(job)), _without_gpu(results))
    nodes = Nodes(results, clocks.shifts_s, adder)
    window = nodes.hull({name: found.window for name, found in results.items()})
    status, exit_code = job.outcome
    devices = tuple(device for summary in summaries for device in summary.devices)
    spans, work, cards = job_spans(nodes), job_work(nodes), JobCards(nodes)
    throughput = throughput_of(work, devices) if work else None
    summary = replace(
        summaries[0],
        status=status,
        exit_code=exit_code,
        started_at=datetime.fromtimestamp(clocks.start_unix_s, UTC).isoformat(),
        duration_s=window.duration_s,
        energy=adder.parts({name: node.energy for name, node in each.items()}),
        job_share=adder.parts({name: node.job_share for name, node in each.items()}),
        others=sums.summed_others(summaries),
        baseline=sums.summed_baseline(each, adder),
        watts_per_thread=next(filter(None, (node.watts_per_thread for node in summaries)), None),
        gpu_stats=cards.stats(window),
        process=sums.summed_process(summaries, window.duration_s),
        devices=devices,
        hosts=tuple(host for node in summaries for host in node.hosts),
        spans=spans,
        outside_spans=outside_spans(nodes, spans, window.duration_s) if spans else None,
        metrics=_metrics(job, each),
        throughput=throughput,
        hardware=combined_hardware([device.hardware for device in devices if device.hardware]),
        diagnosis=cards.diagnosis(throughput),
        warnings=(*_absence(job), *clocks.warnings, *_warnings(each)),
        job=_describe(job, results, clocks),
    )
    first = next(iter(results.values()))
    seconds = cards.seconds(window, clocks.start_unix_s)
    return replace(first, summary=summary, gpu_seconds=seconds, diagnose=cards.diagnosis)


def _cut_short(job: JobRecord) -> Iterator[str]:
    for name, records in job.nodes.items():
        if any(r.host.ending is None and r.ending.status != "running" for r in records):
            yield f"the end of {name}"


def _without_gpu(results: dict[str, Results]) -> frozenset[str]:
    return frozenset(
        name
        for name, found in results.items()
        if any(p.part == "gpu" and not p.lacking for p in found.parts.inventory.problems)
    )


def _metrics(job: JobRecord, each: dict[str, Summary]) -> dict[str, float | None]:
    """Where nodes log the same name, that of the lowest rank stands, whatever the clocks say."""

    def lowest_rank(name: str) -> int:
        return min(r.host.task.rank or 0 for r in job.nodes[name] if r.host.task)

    ordered = sorted(each, key=lowest_rank, reverse=True)
    return {metric: value for name in ordered for metric, value in each[name].metrics.items()}


def _absence(job: JobRecord) -> Iterator[str]:
    if job.missing:
        yield (
            f"Nothing is recorded for {', '.join(job.missing)}, so the figures are not the whole "
            "job's. Every task must record in the same folder; from node-local disks, copy the "
            "folders together."
        )


def _warnings(each: dict[str, Summary]) -> Iterator[str]:
    """Each once, with the nodes that it is about."""
    where: dict[str, list[str]] = {}
    for name, summary in each.items():
        for warning in summary.warnings:
            where.setdefault(warning, []).append(name)
    for warning, names in where.items():
        everywhere = len(names) == len(each) > 1
        yield f"{'Every node' if everywhere else ', '.join(names)}: {warning}"


def _describe(job: JobRecord, results: dict[str, Results], clocks: Alignment) -> JobSummary:
    nodes = tuple(
        NodeSummary(
            name=name,
            tasks=len(job.nodes[name]),
            status=found.summary.status,
            exit_code=found.summary.exit_code,
            start_s=found.window.start_s + clocks.shifts_s[name],
            duration_s=found.summary.duration_s,
            clock_error_s=job.nodes[name][0].host.clock_error_s,
            energy=found.summary.energy,
            gpu_stats=found.summary.gpu_stats,
            process=found.summary.process,
            throughput=found.summary.throughput,
            diagnosis=found.summary.diagnosis,
        )
        for name, found in results.items()
    )
    return JobSummary(job.expected_tasks, job.missing, clocks.uncertainty_s, nodes)
