"""A summary with a throughput that was supplied afterwards, and a diagnosis that agrees."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from wattlab.errors import WattlabError
from wattlab.recording.results import work_out_folder
from wattlab.schema.summary import Summary
from wattlab.schema.throughput import Efficiency, Throughput

AS_RECORDED = "judged when it was recorded, without the figures given since"


def with_throughput(run: Summary, throughput: Throughput) -> Summary:
    """The record is not changed."""
    before, diagnosis = run.throughput or Efficiency(), run.diagnosis
    run = replace(run, throughput=throughput)
    if diagnosis is None or (before.mfu, before.mbu) == (throughput.mfu, throughput.mbu):
        return run
    with suppress(WattlabError):
        results = work_out_folder(Path(run.path))
        # If the readings no longer give the saved verdict, some have been deleted.
        if (again := results.summary.diagnosis) and again.verdict == diagnosis.verdict:
            return replace(run, diagnosis=results.diagnose(throughput))
    return replace(run, diagnosis=replace(diagnosis, evidence=(*diagnosis.evidence, AS_RECORDED)))
