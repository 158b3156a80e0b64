"""What someone would need to know to repeat a run."""

import contextlib
import os
import platform
import subprocess
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

import psutil

from wattlab._version import __version__
from wattlab.schema.record import Git, Machine
from wattlab.sensors.base import read_text

PACKAGES = ("torch", "jax", "tensorflow", "transformers", "scikit-learn", "numpy", "nvidia-ml-py")
# The rest of the environment may hold secrets, and is never stored.
VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "SLURM_JOB_ID",
)
GIT_TIMEOUT_S = 2.0


def describe_machine(sysfs: Path, environ: Mapping[str, str]) -> Machine:
    versions = {"wattlab": __version__, "python": platform.python_version()}
    for package in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    files = (sysfs / "devices" / "system" / "cpu").glob("cpu[0-9]*/cpufreq/scaling_governor")
    governors = {governor for file in files if (governor := read_text(file))}
    return Machine(
        name=platform.node(),
        system=f"{platform.system()} {platform.release()} {platform.machine()}",
        cpu=_cpu_model(),
        logical_cpus=os.cpu_count(),
        memory_bytes=psutil.virtual_memory().total,
        governor=", ".join(sorted(governors)) or None,
        versions=versions,
        environment={name: environ[name] for name in VARIABLES if name in environ},
    )


def describe_git(folder: str | None) -> Git | None:
    commit = folder and _git(folder, "rev-parse", "HEAD")
    if not folder or not commit:
        return None
    changes = _git(folder, "status", "--porcelain", "--untracked-files=no")
    return Git(commit, dirty=None if changes is None else bool(changes))


def _git(folder: str, *arguments: str) -> str | None:
    try:
        return subprocess.run(
            ["git", "--no-optional-locks", "-C", folder, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=GIT_TIMEOUT_S,
            check=True,
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None


def _cpu_model() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
