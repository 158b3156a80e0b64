"""CPU and memory energy through `perf stat`, for machines where only that is permitted."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from wattlab.schema.record import Device, DeviceKind, Inventory, Problem
from wattlab.sensors.base import MISSING, Found, Timing
from wattlab.timeline.channel import Channel

SOURCE = "perf"
INTERVAL_MS = 100
EVENTS: dict[str, DeviceKind] = {
    "energy-pkg": "package",
    "energy-ram": "dram",
    "energy-cores": "core",
    "energy-psys": "psys",
}


class PerfSensor:
    """Follows a running `perf stat -I`, which adds up the sockets and absorbs rollovers.

    perf ends by SIGPIPE within one interval of this process.
    """

    name = SOURCE
    timing: Timing = "sampled"
    interval_s = 0.0  # `read` waits for perf's next report

    def __init__(self, program: str, events: Sequence[str]) -> None:
        self.channels = tuple(Channel(event, "energy_j") for event in events)
        self.complaints: list[str] = []
        self._totals_j = dict.fromkeys(events, 0.0)
        self._process = subprocess.Popen(
            [program, "stat", "-a", "-x", ";", "-I", str(INTERVAL_MS), "-e", ",".join(events)],
            env=os.environ | {"LC_ALL": "C"},  # other locales write decimal commas
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )

    def read(self) -> Sequence[float]:
        seen: dict[str, float] = {}
        for line in self._process.stdout or ():
            fields = line.split(";")  # time; value; unit; event; ...
            if len(fields) < 4 or fields[3] not in self._totals_j:
                self.complaints = [*self.complaints, line.strip()][:3]
                continue
            try:
                self._totals_j[fields[3]] += float(fields[1])
                seen[fields[3]] = self._totals_j[fields[3]]
            except ValueError:  # <not supported>, <not counted>
                seen[fields[3]] = MISSING
            if len(seen) == len(self._totals_j):
                break
        else:
            self.interval_s = 1.0  # perf has gone, and no longer sets the pace
        return [seen.get(event, MISSING) for event in self._totals_j]

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def discover(sysfs: Path) -> Found:
    pmu = sysfs / "bus" / "event_source" / "devices" / "power"
    kinds = {f"power/{e}/": kind for e, kind in EVENTS.items() if (pmu / "events" / e).exists()}
    if "package" not in kinds.values():
        return _refused("the kernel offers perf no energy events", None)
    program = shutil.which("perf")
    if program is None:
        return _refused("perf is not installed", "install it (Debian: linux-perf)")

    sensor = PerfSensor(program, list(kinds))
    if not sensor.read()[0] >= 0:
        sensor.close()
        said = " ".join(sensor.complaints).strip() or "<not supported>"
        return _refused(
            f"perf cannot read the energy events (it says: {said})",
            "run `sudo sysctl kernel.perf_event_paranoid=0`",
        )
    devices = tuple(Device(event, kind, event, SOURCE) for event, kind in kinds.items())
    no_dram = Problem("dram", SOURCE, "this CPU has no energy counter for memory")
    return Found(Inventory(devices, () if "dram" in kinds.values() else (no_dram,)), (sensor,))


def _refused(reason: str, fix: str | None) -> Found:
    return Found(Inventory(problems=(Problem("cpu", SOURCE, reason, fix),)))
