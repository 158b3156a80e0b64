"""The simulated NVIDIA driver, and the truth about its power."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np


def build_driver(folder: Path) -> dict[str, str]:
    """Compile the driver; returns the environment that makes `nvidia-ml-py` load it."""
    source = Path(__file__).with_name("nvml_sim.c")
    library = folder / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, source], check=True)
    return {"LD_LIBRARY_PATH": str(folder)}


def uuid(card: int) -> str:
    return f"GPU-{0xA0000000 + (card << 20):08x}-0000-0000-0000-000000000000"


@dataclass(frozen=True)
class Wave:
    period_s: float = 2.0
    high_s: float = 1.0
    low_w: float = 100.0
    high_w: float = 400.0

    def env(self) -> dict[str, str]:
        return {
            "NVML_SIM_PERIOD_MS": str(self.period_s * 1e3),
            "NVML_SIM_HIGH_MS": str(self.high_s * 1e3),
            "NVML_SIM_LOW_W": str(self.low_w),
            "NVML_SIM_HIGH_W": str(self.high_w),
        }

    def total_j(self, t_s, card=0):
        periods, phase_s = np.divmod(t_s, self.period_s)
        high_s = periods * self.high_s + np.minimum(phase_s, self.high_s)
        return high_s * self.high_w + (t_s - high_s) * self.low_w + 10 * card * t_s

    def between_j(self, start_s, end_s, card=0):
        return self.total_j(end_s, card) - self.total_j(start_s, card)


def steady(power_w: float) -> Wave:
    return Wave(low_w=power_w, high_w=power_w)
