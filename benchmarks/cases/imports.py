"""The time to import each library, in a new interpreter."""

import sys
from collections.abc import Iterator
from statistics import median

from benchmarks.harness.lab import Lab, interleaved
from benchmarks.harness.table import Row, compare

USES_PEERS = True
REPEATS = 5
_TIMED = "import time; t = time.perf_counter(); {}; print(time.perf_counter() - t)"


def run(lab: Lab) -> Iterator[Row]:
    def timed(statement: str) -> float:
        return float(lab.run([sys.executable, "-c", _TIMED.format(statement)]).stdout.split()[-1])

    times = interleaved(
        1 + REPEATS,  # the first round fills the caches
        bare=lambda: timed("import wattlab"),
        # The package loads its names on first use, so the bare import alone would flatter it.
        usable=lambda: timed("from wattlab import measure, span"),
        zeus=lambda: timed("import zeus.monitor"),
    )
    bare_s, usable_s, zeus_s = (median(times[side][1:]) for side in ("bare", "usable", "zeus"))
    yield compare("`import wattlab`", bare_s, "`import zeus.monitor`", zeus_s, times=30)
    yield compare("`from wattlab import measure, span`", usable_s, "`import zeus.monitor`", zeus_s)
