"""Opening a run's folder, whether the run finished, is going on, or was killed."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

from wattlab.errors import WattlabError
from wattlab.schema.record import RUN_FORMAT, Ending, Host, Manifest
from wattlab.store import layout
from wattlab.store.documents import read_document
from wattlab.store.liveness import is_alive

# Readings are written twice a second; shared file systems can show that up to a minute late.
SILENCE_S = 90.0


@dataclass(frozen=True)
class Record:
    folder: Path
    manifest: Manifest
    host: Host
    ending: Ending

    @property
    def host_folder(self) -> Path:
        return layout.host_folder(self.folder, self.host.machine.name)


def open_record(folder: Path) -> Record:
    manifest, host = read_description(folder)
    host_folder = layout.host_folder(folder, host.machine.name)
    ending = host.ending or _ending_so_far(host, host_folder)
    if ending.end_s <= host.start_s:  # the baseline is not over, or never was
        host = replace(host, baseline=None)
    return Record(folder, manifest, host, ending)


def read_description(folder: Path) -> tuple[Manifest, Host]:
    if not (folder / layout.MANIFEST).is_file():
        problem = f"has no {layout.MANIFEST}" if folder.exists() else "does not exist"
        raise WattlabError(f"{folder} {problem}. Give the folder of a run that wattlab recorded.")
    manifest = read_document(folder / layout.MANIFEST, Manifest, RUN_FORMAT)
    parts = sorted((folder / layout.HOSTS).glob(f"*/{layout.HOST}"))
    if len(parts) != 1:
        raise WattlabError(
            f"{folder / layout.HOSTS} holds {len(parts)} hosts' recordings where one is expected. "
            + ("Upgrade wattlab." if parts else "The run was stopped before it began: repeat it.")
        )
    return manifest, read_document(parts[0], Host)


def _ending_so_far(host: Host, folder: Path) -> Ending:
    from wattlab.store.readings import Readings  # NumPy, which a job may not have loaded yet

    last_s = Readings(folder / layout.READINGS).last_s()
    ending = Ending("running", max(last_s or host.start_s, host.start_s))
    alive = is_alive(host.recorder)
    if alive is None:
        files = [folder / layout.HOST, *(folder / layout.READINGS).glob("*")]
        alive = time.time() - max(file.stat().st_mtime for file in files) < SILENCE_S
    if alive:
        return ending
    warning = "The recorder was killed, so the record ends at its last reading."
    return replace(ending, status="interrupted", warnings=(warning,))
