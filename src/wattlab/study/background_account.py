"""Whether a background load did its work, judged on the CPU and the GPUs."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from wattlab.errors import WattlabError
from wattlab.recording.job_share import BUSY_GPU_PERCENT
from wattlab.schema.journal import BackgroundAccount
from wattlab.store import layout
from wattlab.store.documents import read_document, write_document
from wattlab.store.readings import Readings
from wattlab.store.record import Record, open_record
from wattlab.study.background import History
from wattlab.timeline.series import Window

ACCOUNT = "background.json"
# Percent of one logical CPU.
IDLE_CPU_PERCENT = 10.0


def save_account(name: str, history: History, run_dir: Path) -> None:
    """From the load's history and the finished recording in `run_dir`."""
    account = _judge(name, history, open_record(run_dir))
    try:
        write_document(run_dir / ACCOUNT, account)
    except OSError as error:
        raise WattlabError(
            f"Cannot write to {run_dir}: {error.strerror}. The same command resumes the study."
        ) from error


def _judge(name: str, history: History, record: Record) -> BackgroundAccount:
    during = Window(record.host.start_s, record.ending.end_s)
    alone = Window(*record.host.baseline) if record.host.baseline else None
    if history.stopped_s < during.end_s or during.duration_s <= 0:
        return _lost(name)

    def cpu_percent(window: Window) -> float:
        first_s, last_s = np.interp([window.start_s, window.end_s], history.t_s, history.cpu_s)
        return 100 * max(float(last_s - first_s), 0.0) / window.duration_s

    def is_idle(window: Window) -> bool:
        return cpu_percent(window) < IDLE_CPU_PERCENT and not _uses_a_gpu(record, window)

    account = BackgroundAccount(
        name,
        "ok",
        restarts=sum(t_s <= during.end_s for t_s in history.starts_s[1:]),
        cpu_time_s=cpu_percent(during) / 100 * during.duration_s,
        alone_cpu_percent=cpu_percent(alone) if alone else None,
    )
    if history.first_crash and history.first_crash[0] <= during.end_s:
        return replace(account, status="crashed", problem=f"crashed ({history.first_crash[1]})")
    if is_idle(during):
        return replace(account, status="idle", problem="sat idle during the run")
    if alone and is_idle(alone):
        problem = "sat idle while it was measured alone (if it starts slowly, raise `warmup_s`)"
        return replace(account, status="idle", problem=problem)
    return account


def read_account(name: str, run_dir: Path) -> BackgroundAccount:
    path = run_dir / ACCOUNT
    return read_document(path, BackgroundAccount) if path.exists() else _lost(name)


def _lost(name: str) -> BackgroundAccount:
    return BackgroundAccount(name, "lost", problem="was not followed to the run's end")


def _uses_a_gpu(record: Record, window: Window) -> bool:
    """Where the driver does not say who used a card, all its use is taken for the load's."""
    readings = Readings(record.host_folder / layout.READINGS)
    for device in record.host.inventory.devices:
        if device.kind == "gpu":
            percent = readings.series(device.id, "others_use_percent").within(window).mean()
            if percent is None:
                percent = readings.series(device.id, "util_percent").within(window).mean()
            if (percent or 0.0) > BUSY_GPU_PERCENT:
                return True
    return False
