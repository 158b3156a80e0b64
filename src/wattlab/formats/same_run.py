"""Which rows of different sources are the same run."""

import bisect
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from wattlab.formats.experiment_cells import Row
from wattlab.formats.folder_rows import UNKNOWN

# A runner stamps a run's `experiment.json` and its row in `summary.csv` one after the other.
FOLDER_SLACK_S = 1.0

_DERIVED_ID = re.compile(r"[0-9a-f]{16}(~\d+)?")


class RunIndex:
    """The runs so far. A run that has an id of its own, as ours do, is never another such run."""

    def __init__(self) -> None:
        self._by_id: dict[str, Row] = {}
        self._by_time: defaultdict[object, list[tuple[float, float, Row]]] = defaultdict(list)
        self._bare: defaultdict[str, list[Row]] = defaultdict(list)

    def add(self, rows: Sequence[Row], *, folders: bool) -> None:
        for row in rows:
            self._by_id[row["run_id"]] = row
            if "duplicate_of" in row:
                continue
            if row.get("status") == UNKNOWN:
                self._bare[row["experiment_id"]].append(row)
            if (t_s := _seconds(row)) is not None:
                slack_s = FOLDER_SLACK_S if folders else 0.0
                self._by_time[row["repository"], row["model"]].append((t_s, slack_s, row))
        for times in self._by_time.values():
            times.sort(key=lambda entry: entry[0])

    def match(self, rows: Sequence[Row]) -> list[Row | None]:
        """For each row of one source, its run. The closest pairs go first, each used once."""
        pairs = [
            (distance, place, run)
            for place, row in enumerate(rows)
            for distance, run in self._candidates(row)
        ]
        found: list[Row | None] = [None] * len(rows)
        taken = set()
        for _, place, run in sorted(pairs, key=lambda pair: pair[:2]):
            if found[place] is None and run["run_id"] not in taken:
                found[place] = run
                taken.add(run["run_id"])
        return found

    def _candidates(self, row: Row) -> Iterator[tuple[float, Row]]:
        if run := self._by_id.get(row["run_id"]):
            yield -1.0, run
            return
        if "duplicate_of" in row:
            return
        if (t_s := _seconds(row)) is not None:
            times = self._by_time.get((row["repository"], row["model"]), [])
            low = bisect.bisect_left(times, t_s - FOLDER_SLACK_S, key=lambda entry: entry[0])
            high = bisect.bisect_right(times, t_s + FOLDER_SLACK_S, key=lambda entry: entry[0])
            for other_s, slack_s, run in times[low:high]:
                if abs(other_s - t_s) <= slack_s and _may_be(run, row, exact=other_s == t_s):
                    yield abs(other_s - t_s), run
        # Names start again with each batch, so a bare folder's must come with the same figures.
        for run in self._bare.get(row["experiment_id"].rpartition("__")[2], ()):
            if _near(run, row, "energy_cpu_pkg_joules") or _near(run, row, "duration_seconds"):
                yield FOLDER_SLACK_S, run


def _may_be(run: Row, row: Row, *, exact: bool) -> bool:
    """Runs of a sweep can share a second, so anything short of the same instant needs more."""
    if not any(_DERIVED_ID.fullmatch(one["run_id"]) for one in (run, row)):
        return False
    if exact and "." in row["timestamp"]:
        return True
    names = [one["experiment_id"].rpartition("__")[2] for one in (run, row)]
    return bool(names[0] == names[1]) or _near(run, row, "duration_seconds", 1e-6)


def _near(run: Row, row: Row, name: str, tolerance: float = 0.002) -> bool:
    return name in run and name in row and math.isclose(run[name], row[name], rel_tol=tolerance)


def _seconds(row: Row) -> float | None:
    try:
        moment = datetime.fromisoformat(row.get("timestamp", ""))
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
