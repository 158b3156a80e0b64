"""How the tasks of one job come to share a folder, with nothing but the file system.

The first to arrive makes the folder. Each then takes its number in `tasks/`, and a part in
`hosts/`.
"""

import itertools
import os
import time
from dataclasses import replace
from pathlib import Path

from wattlab.errors import WattlabError
from wattlab.schema.record import RUN_FORMAT, Host, Manifest, Task
from wattlab.store import layout
from wattlab.store.documents import read_document, write_document
from wattlab.store.record import is_recording

# A shared file system can show another host's new file this late.
VISIBLE_S = 60.0
POLL_S = 0.05


class NumberTaken(layout.FolderTaken):
    """By another rank of the same launcher, whose part this process can share."""

    def __init__(self, folder: Path) -> None:
        super().__init__(f"Another rank is recording in {folder}. Choose another folder.")
        self.folder = folder


def enter(folder: Path | None, manifest: Manifest, task: Task, host: str) -> tuple[Path, Manifest]:
    """Returns this task's part, and the job's manifest.

    Without a `folder`, every task passes over the same taken ones, and so arrives at the same.
    """
    count = 0
    while True:
        count += 1
        place = (folder or layout.job_folder(task.job, count)).absolute()
        try:
            shared = _open(place, replace(manifest, job=task.job), task)
            _take_number(place, task)
            return _make_part(place, host), shared
        except layout.FolderTaken as error:
            if folder or isinstance(error, NumberTaken):
                raise
        except OSError as error:
            if error.errno in layout.DISK_FULL:  # it costs the record, but not the job
                return layout.host_folder(place, f"{host}.{os.getpid()}"), manifest
            raise layout.cannot_make(place, error) from error


def take(path: Path, owner: str = "") -> bool:
    """Whether this process is the one that made `path`."""
    try:
        with path.open("x") as file:
            file.write(f"{owner}\n")
    except FileExistsError:
        return False
    return True


def _open(folder: Path, manifest: Manifest, task: Task) -> Manifest:
    try:
        layout.claim(folder)
    except layout.FolderTaken:
        found = _manifest_in(folder)
        if found is None or found.job != task.job or not _same_launch(folder, task):
            raise
        return found
    write_document(folder / layout.MANIFEST, manifest)
    return manifest


def _manifest_in(folder: Path) -> Manifest | None:
    hosts, deadline_s = folder / layout.HOSTS, time.monotonic() + VISIBLE_S
    try:
        while layout.MANIFEST not in os.listdir(folder) and time.monotonic() < deadline_s:
            if time.time() - hosts.stat().st_mtime > VISIBLE_S:
                break
            time.sleep(POLL_S)
        return read_document(folder / layout.MANIFEST, Manifest, RUN_FORMAT)
    except (OSError, WattlabError):
        return None


def _same_launch(folder: Path, task: Task) -> bool:
    """A launcher that is started again gives the same name, so the parts' times must tell."""
    if task.launched_unix_s is None:
        return True
    for part in layout.parts(folder):
        host = read_document(part / layout.HOST, Host)
        if host.start_s + host.utc_offset_s < task.launched_unix_s and not is_recording(host, part):
            return False
    return True


def _take_number(folder: Path, task: Task) -> None:
    numbers = folder / layout.TASKS
    numbers.mkdir(exist_ok=True)
    for number in range(task.most) if task.rank is None else [task.rank]:
        if take(numbers / str(number), task.owner):
            return
        if _owner(numbers / str(number)) == task.owner:
            raise NumberTaken(folder)
    raise layout.taken(folder, layout.HOSTS)


def _owner(path: Path) -> str:
    deadline_s = time.monotonic() + VISIBLE_S
    while not (text := path.read_text(errors="replace")) and time.monotonic() < deadline_s:
        time.sleep(POLL_S)
    return text.strip()


def _make_part(folder: Path, host: str) -> Path:
    part = first = layout.host_folder(folder, host)
    for count in itertools.count(2):
        try:
            part.mkdir()
            break
        except FileExistsError:
            part = first.with_name(f"{first.name}{layout.FURTHER}{count}")
    for name in (layout.READINGS, layout.SPANS):
        (part / name).mkdir()
    return part
