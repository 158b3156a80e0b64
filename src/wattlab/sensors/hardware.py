"""Hardware that draws power but that wattlab cannot read, so that totals can name it."""

import platform
from pathlib import Path

from wattlab.schema.record import Inventory, Problem
from wattlab.sensors.base import Found, read_text

SOURCE = "hardware"
NVIDIA, AMD = "0x10de", "0x1002"
_GPU_CLASSES = ("0x03", "0x12")  # PCI display controllers and accelerators


def has_gpu_from(sysfs: Path, vendor: str) -> bool:
    return any(
        read_text(device / "vendor") == vendor
        and (read_text(device / "class") or "").startswith(_GPU_CLASSES)
        for device in (sysfs / "bus" / "pci" / "devices").glob("*")
    )


def discover(sysfs: Path) -> Found:
    hwmon = sysfs / "class" / "hwmon"
    labels = [*hwmon.glob("*/power1_oem_info"), *hwmon.glob("*/device/power1_oem_info")]
    present = {
        "AMD GPU": has_gpu_from(sysfs, AMD),
        "NVIDIA Grace CPU": any("Grace" in (read_text(label) or "") for label in labels),
        "Apple silicon": (platform.system(), platform.machine()) == ("Darwin", "arm64"),
    }
    problems = tuple(
        Problem(name, SOURCE, f"wattlab cannot read the sensors of this machine's {name}")
        for name, found in present.items()
        if found
    )
    return Found(Inventory(problems=problems))
