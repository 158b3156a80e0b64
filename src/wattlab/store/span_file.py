"""Writing one process's spans and logged values. Standard library only: it runs inside the job."""

import json
import math
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from operator import itemgetter
from pathlib import Path
from typing import Any

from wattlab.store import layout
from wattlab.store.append import AppendFile

MAX_NAME_CHARACTERS = 200
# Far above any count of FLOPs, and so far below a float's limit that no sum overflows.
MAX_COUNT = 1e100

# Name, parent's name, start and end in monotonic nanoseconds, counts, whether the GPU was awaited.
Stamp = tuple[str, str | None, int, int, Mapping[str, Any], bool]


class SpanFile:
    """A line of JSON for each batch of spans of one kind, each logged row and each warning."""

    def __init__(self, host_folder: Path) -> None:
        name = f"{os.getpid()}-{time.monotonic_ns()}.jsonl"
        self._file = AppendFile(host_folder / layout.SPANS / name)
        self._warned: set[str] = set()

    def write_spans(self, stamps: Iterable[Stamp], *, gpu_in_use: bool) -> None:
        kinds: dict[tuple[Any, ...], list[Stamp]] = defaultdict(list)
        for stamp in stamps:
            kinds[stamp[0], stamp[1], stamp[5], tuple(stamp[4])].append(stamp)
        lines = []
        for (name, parent, synchronised, keys), batch in kinds.items():
            # `zip(*batch)` would make an iterator per span, and so set off the job's collector.
            start_ns, end_ns, counts = (list(map(itemgetter(n), batch)) for n in (2, 3, 4))
            line = {
                "name": name[:MAX_NAME_CHARACTERS],
                "parent": parent and parent[:MAX_NAME_CHARACTERS],
                "start_ns": start_ns,
                "end_ns": end_ns,
                "counts": {key: self._numbers(key, [c.get(key) for c in counts]) for key in keys},
            }
            lines.append(line | {"gpu_ahead": True} if gpu_in_use and not synchronised else line)
        self._write(*lines)

    def write_metrics(self, t_ns: int, metrics: Mapping[str, Any]) -> None:
        numbers = {name: self._number(name, value) for name, value in metrics.items()}
        self._write({"t_ns": t_ns, "metrics": numbers})

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self._write({"warning": message})

    def close(self) -> str | None:
        """Returns the reason, if anything was lost."""
        return self._file.close()

    def _numbers(self, name: str, values: list[Any]) -> list[Any]:
        if set(map(type, values)) == {int} and max(values) < MAX_COUNT and min(values) > -MAX_COUNT:
            return values
        numbers = (self._number(name, value) for value in values)
        return [n if n is not None and abs(n) < MAX_COUNT else None for n in numbers]

    def _number(self, name: str, value: Any) -> float | None:
        try:
            number = float(value)
        except Exception:  # noqa: BLE001 - any library's error, which must not cost the record
            self.warn(f"{name!r} was given a {type(value).__name__} that is not one number.")
            return None
        return number if math.isfinite(number) else None

    def _write(self, *lines: Mapping[str, Any]) -> None:
        if lines:
            text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
            self._file.write(text.encode())
