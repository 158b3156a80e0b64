"""Where things are in a run's folder."""

import errno
import json
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from wattlab.errors import WattlabError
from wattlab.timeline.channel import Channel

MANIFEST = "run.json"
SUMMARY = "summary.json"
OUTPUT_LOG = "output.log"
ENERGY = "energy"
HOSTS = "hosts"
# Inside hosts/NAME:
HOST = "host.json"
READINGS = "readings"
SPANS = "spans"

RECORD_VARIABLE = "WATTLAB_RECORD"
"""Tells a job's processes the `hosts/NAME` folder that their spans go to."""

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


class FolderTaken(WattlabError):
    pass


def default_folder(run_id: str, unix_s: float | None = None) -> Path:
    stamp = time.strftime("%Y%m%d-%H%M%S", time.localtime(unix_s))
    return Path("wattlab-runs") / f"{stamp}-{run_id[:6]}"


def host_folder(folder: Path, host: str) -> Path:
    return folder / HOSTS / (re.sub(r"[^\w.-]", "_", host).lstrip(".") or "host")


def check_free(folder: Path) -> None:
    for name in (MANIFEST, SUMMARY, OUTPUT_LOG, ENERGY, HOSTS):
        if os.path.lexists(folder / name):
            raise _taken(folder, name)


def claim(folder: Path, host: str) -> None:
    """Make the folder ours. Of two runs that try at once, one is refused."""
    check_free(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            (folder / HOSTS).mkdir()
        except FileExistsError:
            raise _taken(folder, HOSTS) from None
        for name in (READINGS, SPANS):
            (host_folder(folder, host) / name).mkdir(parents=True)
    except OSError as error:
        if error.errno not in DISK_FULL:  # a full disk costs the record, but not the job
            raise WattlabError(
                f"Cannot make the folder {folder}: {error.strerror}. Choose another."
            ) from error


def readings_header(channels: Sequence[Channel]) -> bytes:
    """A readings file is this line, then rows of float64: `since_s`, `t_s`, a value per channel."""
    return json.dumps({"channels": channels}).encode() + b"\n"


def _taken(folder: Path, name: str) -> FolderTaken:
    return FolderTaken(
        f"{folder} already holds {name!r}, and a record is never overwritten. "
        "Choose another folder."
    )
