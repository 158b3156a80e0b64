"""A task that alone can read a GPU keeps reading it until the other tasks of its host end."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

from wattlab.errors import WattlabError
from wattlab.schema.record import Host
from wattlab.store import layout
from wattlab.store.documents import read_document
from wattlab.store.record import is_recording

POLL_S = 0.2
DONE = "done"
"""In a part whose work is over, so that two tasks never wait for each other."""


def stay_for_others(part: Path, own: Host, cancelled: Callable[[], object]) -> None:
    cards = {device.id for device in own.inventory.devices if device.kind == "gpu"}
    if not cards:
        return
    with contextlib.suppress(OSError, WattlabError):
        (part / DONE).touch()
        while not cancelled() and _needed(part, cards):
            time.sleep(POLL_S)


def _needed(part: Path, cards: set[str]) -> bool:
    """Whether some task is at work that does not read all of `cards` itself."""
    return any(
        not (other / DONE).exists()
        and is_recording(host := read_document(other / layout.HOST, Host), other)
        and not cards <= {device.id for device in host.inventory.devices}
        for other in layout.parts_of_host(part)
    )
