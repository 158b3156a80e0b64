"""The protocol that every source of readings follows."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from wattlab.schema.record import Inventory
from wattlab.timeline.channel import Channel

MISSING = float("nan")

# instant: up to date whenever it is read, so it is also read at the run's exact edges
# ticking: advances in steps, so only changes are kept and it is followed past the run's end
# sampled: neither
# slow: a read can block, so neither the run's start nor its end waits for one
Timing = Literal["instant", "ticking", "sampled", "slow"]


class Sensor(Protocol):
    """Read from one thread of its own, so a slow sensor delays no other."""

    name: str
    channels: tuple[Channel, ...]
    timing: Timing
    interval_s: float

    def read(self) -> Sequence[float]:
        """A value for each channel, in the channel's unit: `MISSING`, never 0, on failure."""


@dataclass(frozen=True)
class Found:
    """What one source has to offer on this machine."""

    inventory: Inventory
    sensors: tuple[Sensor, ...] = ()
    gpu_indices: Mapping[str, int] = field(default_factory=dict)
    """The driver's number for each card's UUID. A card that cannot be opened leaves a gap."""


def sysfs_root() -> Path:
    return Path(os.environ.get("WATTLAB_SYSFS") or "/sys").absolute()


def read_text(path: Path) -> str | None:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return None
