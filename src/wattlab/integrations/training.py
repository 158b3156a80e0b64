"""A training run as spans and rates, whichever trainer drives it.

A step lasts from the end of the one before, so that waiting for data lowers the throughput.
"""

import itertools
import logging
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from wattlab.integrations.shared_recording import SharedRecording, gather
from wattlab.recording.marks import span, synchronise
from wattlab.schema.record import Status
from wattlab.schema.summary import Summary
from wattlab.schema.throughput import WORK_COUNTS
from wattlab.timeline.energy import Energy, add

PREFIX = "wattlab/"
_RATES = ("samples", "tokens", "flops")


class Stage:
    """At most one open span. Back-to-back steps need not wait for the GPU between them."""

    def __init__(self) -> None:
        self.name: str | None = None
        self._span: span | None = None

    def open(self, name: str) -> None:
        self.close()
        self.name, self._span = name, span(name, sync=lambda: None).__enter__()

    def add(self, counts: Mapping[str, float]) -> None:
        if self._span:
            self._span.add(**counts)

    def close(self, *, keep: bool = True) -> None:
        if self._span and keep:
            self._span.__exit__(None, None, None)
        elif self._span:
            self._span._discard()
        self.name = self._span = None


class Training:
    """`ranks_per_batch` is above 1 where several ranks work on the same batch.

    `dtype` is that of the arithmetic where it is known, and picks the peak for MFU.
    """

    def __init__(self, folder: Path | None, ranks_per_batch: int, dtype: str | None) -> None:
        synchronise()
        self._recording = SharedRecording(folder)
        self._ranks_per_batch = ranks_per_batch
        self._names = {"flops": f"flops_{dtype}"} if dtype else {}
        self.stage = Stage()
        self._begun_s = 0.0
        self._has_work = False
        # This rank's counts, and its steps' time under the key None.
        self._total: Counter[str | None] = Counter()
        self._reported: Counter[str | None] = Counter()

    def begin_step(self) -> None:
        self.pause()
        self.stage.open("step")
        self._begun_s = time.monotonic()

    def add_batch(self, counts: Mapping[str, float]) -> None:
        if self.stage.name != "step":
            self.begin_step()
        share = self.share(counts)
        self.stage.add({self._names.get(name, name): n for name, n in share.items()})
        self._total.update({WORK_COUNTS.get(name, name): n for name, n in share.items()})
        self._has_work = True

    def share(self, counts: Mapping[str, float]) -> Mapping[str, float]:
        ranks = self._ranks_per_batch
        return counts if ranks == 1 else {name: value / ranks for name, value in counts.items()}

    def pause(self, *, wait: bool = False) -> None:
        """End the step. One in which no batch arrived was no step, and is dropped."""
        if wait:
            synchronise()
        if self._has_work:
            self._total[None] += time.monotonic() - self._begun_s  # type: ignore[assignment]
        self.stage.close(keep=self._has_work or self.stage.name != "step")
        self._has_work = False

    def begin_evaluation(self, name: str) -> None:
        self.pause(wait=True)
        self.stage.open(name)

    def recent_rates(self) -> dict[str, float]:
        """Of the whole job, since the last call. Every rank must call it."""
        recent, self._reported = self._total - self._reported, self._total.copy()
        return _rates(gather(recent), PREFIX)

    def end(self) -> tuple[Summary | None, dict[str, float]]:
        """The summary on one rank of each host, and the whole job's totals on all."""
        self.pause(wait=True)
        totals = _rates(gather(self._total), f"{PREFIX}mean_")
        summary = self._recording.end()
        hosts = {name: part for seen in gather(_by_host(summary)) for name, part in seen.items()}
        energy = add(hosts)
        if energy.joules is not None and all(part.joules is not None for part in hosts.values()):
            totals[f"{PREFIX}energy_j_{energy.method}"] = energy.joules
        found = summary.throughput if summary and len(summary.hosts) == len(hosts) else None
        if found and found.mfu is not None and found.dtypes:
            totals[f"{PREFIX}mfu"] = found.mfu
        return summary, totals

    def abandon(self, status: Status) -> Summary | None:
        self.pause()
        return self._recording.abandon(status)


def evaluation_counts(counts: Mapping[str, float]) -> dict[str, float]:
    """Under names of their own, which keeps them out of the training's throughput."""
    return {f"eval_{name}": counts[name] for name in ("samples", "tokens") if name in counts}


def next_folder(folder: Path | None, earlier_fits: int) -> Path | None:
    if folder is None or not earlier_fits:
        return folder
    names = (folder.with_name(f"{folder.name}-{n}") for n in itertools.count(earlier_fits + 1))
    return next(name for name in names if not name.exists())


def _by_host(summary: Summary | None) -> dict[str, Energy]:
    """A host's summary is the whole job's if it could read the others' parts, and else its own."""
    if summary is None:
        return {}
    if summary.job:
        return {node.name: node.energy.total for node in summary.job.nodes}
    return {summary.hosts[0].machine.name: summary.energy.total}


def _rates(ranks: list[Counter[str | None]], prefix: str) -> dict[str, float]:
    """A count that some rank lacks has no rate."""
    slowest_s = max(rank[None] for rank in ranks)
    known = [name for name in _RATES if slowest_s and all(name in rank for rank in ranks)]
    return {f"{prefix}{name}_per_s": sum(r[name] for r in ranks) / slowest_s for name in known}


class FirstWarning:
    """Logs the first problem that it is given, and none after that."""

    def __init__(self) -> None:
        self._warned = False

    def __call__(self, problem: str | None) -> None:
        if problem and not self._warned:
            self._warned = True
            logging.getLogger("wattlab").warning("wattlab: %s", problem)
