"""Runs on a Ray cluster, with no shared file system. Ray is imported only once it is needed."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from wattlab.errors import WattlabError
from wattlab.store.study import is_study
from wattlab.store.study_lock import is_running
from wattlab.study.batch import Batch
from wattlab.study.executors.base import Executor, Note
from wattlab.study.executors.ray_connection import connected, last_line
from wattlab.study.executors.ray_project import pack_project
from wattlab.study.executors.ray_state import read_state

_SLURM_KEYS = ("partition", "account", "qos", "constraint", "gpu_type", "time_min")


@contextmanager
def open_executor(batch: Batch, stop: threading.Event, note: Note) -> Iterator[Executor]:
    wanted = batch.study.resources
    address = (wanted and wanted.ray_address) or os.environ.get("RAY_ADDRESS") or "auto"
    if unused := [f"`{key}`" for key in _SLURM_KEYS if getattr(wanted, key, None)]:
        note(f"Ray makes no use of {', '.join(unused)} under [resources].")
    with tempfile.TemporaryDirectory(prefix="wattlab-") as scratch:
        archive = Path(scratch, "project.tar")
        pack_project(batch, archive)
        with connected(address):
            from ray.exceptions import RayError

            from wattlab.study.executors.ray_driver import Ray

            try:
                with closing(Ray(batch, address, archive, stop, note)) as executor:
                    yield executor
            except RayError as error:
                raise WattlabError(
                    f"The Ray cluster at {address} failed: {last_line(error)} "
                    "The same command carries on."
                ) from error


def cancel_runs(folder: Path | str) -> list[str]:
    """Stop the runs that a study's driver left going on Ray, and return their names.

    Those that had finished stay on the cluster until the study is resumed.
    """
    folder = Path(folder)
    if not is_study(folder):
        raise WattlabError(f"{folder} is not a study's folder. Give the one that -o named.")
    if is_running(folder):
        raise WattlabError(f"The study in {folder} would start them again. Stop it first.")
    if (state := read_state(folder)) is None:
        return []
    cancelled = []
    with connected(state.address):
        import ray

        for flight in state.flights:
            with suppress(ValueError):  # it has ended
                ray.kill(ray.get_actor(flight.actor))
                cancelled.append(flight.task.key)
    return cancelled
