"""One sensor on one thread."""

import contextlib
import math
import random
import struct
import threading
import time
from collections import deque
from collections.abc import Sequence

from wattlab.sensors.base import MISSING, Sensor

# Polls are spaced at random, within this share of their interval either way, so they can lock
# neither to the counter's tick nor to the job's rhythm.
SPREAD = 0.8
# An unchanged counter is still written this often, as proof that it was being read.
HEARTBEAT_S = 0.4
FINAL_POLL_S = 0.004


class Poller:
    def __init__(self, sensor: Sensor) -> None:
        self.sensor = sensor
        self.error: str | None = None
        self.read_s = -math.inf
        """When the latest finished read began."""
        self.reads = 0
        self.reading_s = 0.0
        self._rows: deque[bytes] = deque()
        self._changes = 0
        self._changed_after_s = -math.inf
        self._working = False
        self._finishing = False
        self._stopped = False
        self._wake = threading.Lock()  # held; released to cut a wait short
        self._wake.acquire()
        threading.Thread(target=self._poll, name=sensor.name, daemon=True).start()

    def wake(self) -> None:
        with contextlib.suppress(RuntimeError):  # already woken
            self._wake.release()

    def finish(self) -> None:
        self._finishing = True
        self.wake()

    def stop(self) -> None:
        self._stopped = True
        self.wake()

    def has_passed(self, t_s: float) -> bool:
        """Whether the readings account for everything up to `t_s`."""
        if self.sensor.timing == "ticking" and self._working:
            return self._changed_after_s >= t_s and self._changes >= 2  # two give the tick
        return self.read_s >= t_s

    def take_rows(self) -> bytes:
        return b"".join(self._rows.popleft() for _ in range(len(self._rows)))

    def _poll(self) -> None:
        sensor, clock = self.sensor, time.monotonic
        pack = struct.Struct(f"<{2 + len(sensor.channels)}d").pack
        ticking = sensor.timing == "ticking"
        last: Sequence[float] | None = None
        since_s, written_s = clock(), -math.inf
        while not self._stopped:
            began_s = clock()
            try:
                values = sensor.read()
            except Exception as error:  # noqa: BLE001 - reported with the run, which goes on
                self.error = repr(error)
                values = [MISSING] * len(sensor.channels)
            t_s = clock()
            self.reads += 1
            self.reading_s += t_s - began_s
            changed = values != last
            if changed or not ticking or t_s - written_s > HEARTBEAT_S:
                self._rows.append(pack(since_s, t_s, *values))
                written_s = t_s
            if changed:
                self._working = not math.isnan(values[0])
                self._changes += last is not None
                self._changed_after_s = since_s
            last, since_s, self.read_s = values, began_s, began_s

            wait_s = sensor.interval_s * (1 + SPREAD * (2 * random.random() - 1)) - (t_s - began_s)
            if ticking and self._finishing:
                wait_s = FINAL_POLL_S
            self._wake.acquire(timeout=max(wait_s, 0.001))
