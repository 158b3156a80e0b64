"""Asks Slurm which GPUs are allocated now, and to which jobs."""

import os
import subprocess
import time
from dataclasses import replace
from functools import cache

from wattlab.errors import WattlabError
from wattlab.formats.slurm_gpus import NODE_FIELDS, parse_allocation, parse_holdings
from wattlab.schema.cluster import Allocation
from wattlab.timeline.telemetry import Clock, Holding

_TIMEOUT_S = 60


def slurm_allocation() -> Allocation:
    return parse_allocation(_ask("sinfo", "--all", "--Node", "--noheader", "-O", NODE_FIELDS))


def slurm_holdings(clock: Clock) -> list[Holding]:
    """Readings without a date are taken to be current."""

    @cache
    def expand(nodes: str) -> list[str]:
        return (
            _ask("scontrol", "show", "hostnames", nodes).split()
            if "[" in nodes
            else nodes.split(",")
        )

    holdings = parse_holdings(_ask("scontrol", "--all", "--details", "show", "job"), expand)
    if clock == "local":
        return [
            replace(h, since_s=h.since_s + time.localtime(h.since_s).tm_gmtoff) for h in holdings
        ]
    return holdings if clock == "utc" else [replace(h, since_s=0.0) for h in holdings]


def _ask(*command: str) -> str:
    # A user's SINFO_ settings would change the format, or hide partitions.
    env = {name: value for name, value in os.environ.items() if not name.startswith("SINFO_")}
    try:
        done = subprocess.run(
            command,
            env=env | {"SLURM_TIME_FORMAT": "%s"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_S,
        )
    except OSError as error:
        problem = error.strerror
    except subprocess.TimeoutExpired:
        problem = f"no answer in {_TIMEOUT_S} s"
    else:
        if done.returncode == 0:
            return done.stdout
        problem = (done.stderr or done.stdout).strip().rpartition("\n")[2][:300]
    raise WattlabError(
        f"{command[0]} failed ({problem}). Use --slurm where Slurm's commands work, "
        "or give --allocated and --total."
    )
