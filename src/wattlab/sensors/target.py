"""What the sensors are pointed at."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from wattlab.sensors.base import sysfs_root

# A driver without persistence mode can need a second or more for each card.
OPEN_TIMEOUT_S = 15.0


@dataclass(frozen=True)
class Target:
    pid: int
    """The root of the job's process tree."""
    environ: Mapping[str, str]
    """The job's environment, which selects its GPUs."""
    count_root: bool = True
    every_source: bool = False
    """Also open the sources that a better one makes needless, so that they can be compared."""
    sysfs: Path = field(default_factory=sysfs_root)
