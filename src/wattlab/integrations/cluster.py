"""`wattlab.cluster` and `wattlab.load_cluster`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from wattlab.efficiency.cluster import summarise
from wattlab.errors import WattlabError
from wattlab.formats.cell_files import Spelling
from wattlab.formats.gpu_metrics import Labelling
from wattlab.integrations.cluster_sources import Request, read_sources
from wattlab.integrations.slurm_allocation import slurm_allocation, slurm_holdings
from wattlab.integrations.time_range import Moment, duration_s
from wattlab.schema.cluster import CLUSTER_FORMAT, Allocation, ClusterSummary
from wattlab.store.documents import read_document


def cluster(
    *sources: str | os.PathLike[str],
    start: Moment | None = None,
    end: Moment | None = None,
    step: str | float | None = None,
    watch: str | float | None = None,
    select: Mapping[str, str] | None = None,
    job_label: str | None = None,
    slurm: bool = False,
    allocated: int | None = None,
    total: int | None = None,
    decimal: Literal["point", "comma"] | None = None,
    dates: Literal["dmy", "mdy"] | None = None,
) -> ClusterSummary:
    """Summarise GPU readings per GPU, node, job and cluster.

    A source is the URL of Prometheus or of an exporter, or a file or folder of scrapes,
    nvidia-smi CSV logs or `dcgmi dmon` output. The keywords are the options of `wattlab cluster`.
    """
    if not (sources or slurm or allocated is not None):
        raise WattlabError(
            "Give a file or URL of GPU readings, --slurm, or --allocated and --total."
        )
    if slurm and allocated is not None:
        raise WattlabError("Give --slurm or --allocated, not both.")
    if (allocated is None) != (total is None):
        raise WattlabError("Give --allocated and --total together.")
    allocation = None
    if allocated is not None and total is not None:
        if not 0 <= allocated <= total or not total:
            raise WattlabError("--allocated must lie between 0 and --total, which must be above 0.")
        allocation = Allocation("given", allocated / total, allocated, total)
    request = Request(
        start,
        end,
        None if step is None else duration_s(step, "--step"),
        None if watch is None else duration_s(watch, "--watch"),
        Labelling(tuple((select or {}).items()), job_label),
        Spelling(decimal=decimal, dates=dates),
    )
    if slurm:
        allocation = slurm_allocation()
    telemetry, shown = read_sources([os.fspath(source) for source in sources], request)
    holdings = slurm_holdings(telemetry.clock) if slurm and sources else []
    if slurm and sources:
        telemetry.notes.append(
            "Slurm's allocation and jobs are those of now; ended jobs are absent."
        )
    if select and allocation is None:
        allocation = Allocation("unavailable", reason="--select hides the rest of the cluster")
    return summarise(telemetry, shown, allocation, holdings)


def load_cluster(path: str | os.PathLike[str]) -> ClusterSummary:
    """Open what `wattlab cluster --json` printed."""
    return read_document(Path(path), ClusterSummary, CLUSTER_FORMAT)


def is_saved_summary(source: str) -> bool:
    if not os.path.isfile(source):
        return False
    try:
        with open(source, "rb") as file:
            head = file.read(200).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    except OSError:
        return False
    return head.startswith(b"{") and (b'"gpus"' in head or b'"allocation"' in head)
