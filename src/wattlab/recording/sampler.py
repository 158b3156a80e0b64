"""The sampler: a helper program that polls every sensor and appends the readings to the record.

It is a process of its own so that a driver that hangs or crashes cannot touch the job.
"""

import contextlib
import os
import signal
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

from wattlab.recording.poller import Poller
from wattlab.schema.record import SamplerCost
from wattlab.sensors.discovery import discover
from wattlab.store.append import AppendFile
from wattlab.store.layout import readings_header

FLUSH_S = 0.5
FIRST_READ_S = 1.0
EDGE_READ_S = 0.1
LAST_READ_S = 1.2


def main(parent: Connection) -> None:
    """Receives a target, then a folder, then any number of "mark", then "stop"; answers each."""
    # Schedulers signal every process of a job; the parent decides when the recording ends.
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(signum, lambda *_: None)
    parent_pid = os.getppid()
    with contextlib.suppress(EOFError, ConnectionError):
        found = discover(parent.recv())
        parent.send(found.inventory)
        folder: Path = parent.recv()
        files = {Poller(s): AppendFile(folder / f"{s.name}.f64") for s in found.sensors}
        for poller, file in files.items():
            file.write(readings_header(poller.sensor.channels))
        began_s, began_cpu_s = time.monotonic(), time.process_time()
        try:
            _serve(parent, parent_pid, files)
        finally:
            _flush(files)
        cost = SamplerCost(
            100 * (time.process_time() - began_cpu_s) / (time.monotonic() - began_s),
            {p.sensor.name: p.reading_s / p.reads for p in files if p.reads},
        )
        parent.send((_close(files), cost))
    os._exit(0)  # without waiting for a thread that is stuck in a driver


def _serve(parent: Connection, parent_pid: int, files: dict[Poller, AppendFile]) -> None:
    pollers = [poller for poller in files if poller.sensor.timing != "slow"]
    _wait(lambda: all(poller.read_s > 0 for poller in pollers), FIRST_READ_S)
    parent.send("ready")
    # A forked child of the parent can hold the socket open, so look at the parent itself too.
    while os.getppid() == parent_pid:
        if not parent.poll(FLUSH_S):
            _flush(files)
        elif parent.recv() == "mark":
            _catch_up([p for p in pollers if p.sensor.timing == "instant"], EDGE_READ_S)
            parent.send("marked")
        else:
            for poller in files:
                poller.finish()
            _catch_up(pollers, LAST_READ_S)
            return


def _catch_up(pollers: list[Poller], timeout_s: float) -> None:
    now_s = time.monotonic()
    for poller in pollers:
        poller.wake()
    _wait(lambda: all(poller.has_passed(now_s) for poller in pollers), timeout_s)


def _wait(done: Callable[[], bool], timeout_s: float) -> None:
    started_s = time.monotonic()
    while not done() and (waited_s := time.monotonic() - started_s) < timeout_s:
        time.sleep(min(0.0001 + waited_s / 10, 0.005))


def _flush(files: dict[Poller, AppendFile]) -> None:
    for poller, file in files.items():
        file.write(poller.take_rows())


def _close(files: dict[Poller, AppendFile]) -> list[str]:
    warnings = [f"The {p.sensor.name} sensor failed: {p.error}." for p in files if p.error]
    lost = {reason for file in files.values() if (reason := file.close())}
    return warnings + [f"Some readings could not be saved: {reason}." for reason in lost]
