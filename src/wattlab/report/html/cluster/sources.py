"""Whether a path holds a cluster's readings or a job's scaling, and the page if it does."""

import re
from pathlib import Path

from wattlab.formats.cell_files import Spelling
from wattlab.formats.gpu_files import holds_gpu_readings
from wattlab.formats.scaling_table import is_scaling_table
from wattlab.integrations.cluster import cluster, is_saved_summary, load_cluster
from wattlab.report.html.cluster.page import cluster_page
from wattlab.report.html.cluster.scaling import scaling_page
from wattlab.report.html.page import Page
from wattlab.schema.cluster import ClusterSummary
from wattlab.schema.scaling import SCALING_FORMAT, Scaling
from wattlab.store.documents import read_document
from wattlab.study.scaling.study import scaling

# A table in JSON Lines can have `gpus` too, but no figure with its method.
_ENERGY = re.compile(rb'"energy":\s*\{')
_SAVED_SCALING = re.compile(rb'\{\s*"format":\s*\d+,\s*"kind":[^,]*,\s*"unit"')


def hardware_page(path: Path, spelling: Spelling) -> tuple[Page, ClusterSummary | None] | None:
    """A folder is judged by its first file."""
    # An earlier report in the folder is no reading.
    inside = [p for p in path.glob("[!.]*") if p.is_file() and p.suffix != ".html"]
    first = min(inside, default=path)
    if not first.is_file():
        return None
    with first.open("rb") as file:
        head, title = file.read(4096).replace(b"\0", b""), path.resolve().name
    if first == path and _SAVED_SCALING.search(head[:200]):
        return scaling_page(read_document(path, Scaling, SCALING_FORMAT), title), None
    if first == path and _ENERGY.search(head) and is_saved_summary(str(path)):
        summary = load_cluster(path)
        return cluster_page(summary, title), summary
    if b'"traceEvents"' in head or first.name.endswith((".trace.json", ".trace.json.gz")):
        return scaling_page(scaling(path), title), None
    if holds_gpu_readings(first):
        named = sorted(inside, key=lambda p: (len(p.name), p.name)) or [path]
        summary = cluster(*named, decimal=spelling.decimal, dates=spelling.dates)
        return cluster_page(summary, title), summary
    if first == path and is_scaling_table(path, spelling):
        found = scaling(path, encoding=spelling.encoding, decimal=spelling.decimal)
        return scaling_page(found, title), None
    return None
