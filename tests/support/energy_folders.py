"""Folders as a runner built around `perf` and `nvidia-smi` leaves them."""

import json
from datetime import datetime, timedelta

START = datetime(2025, 3, 1, 12, 0, 0, 250_000)


def write_energy(folder, samples=11, watts=100.0, step_s=2):
    """The GPU draws `watts` throughout, the packages 30 W and the memory 2 W."""
    folder.mkdir(parents=True)
    duration_s = samples * step_s
    (folder / "cpu_energy_raw.txt").write_text(
        "# started on Sat Mar  1 11:59:00 2025\n\n Performance counter stats for 'system wide':\n\n"
        f"{30 * duration_s:18,.2f} Joules power/energy-pkg/\n"
        f"{2 * duration_s:18,.2f} Joules power/energy-ram/\n\n"
        f"{duration_s:18.9f} seconds time elapsed\n"
    )
    times = range(1_740_830_000, 1_740_830_000 + duration_s, step_s)
    for name, header, cells in (
        ("power", "power_draw_w", f"{watts:.2f}"),
        ("temperature", "gpu_temp_c,memory_temp_c", "60,N/A"),
        ("utilization", "gpu_util_percent,memory_util_percent", "90,40"),
    ):
        lines = "".join(f"{t},{cells}\n" for t in times)
        (folder / f"gpu_{name}.csv").write_text(f"timestamp,{header}\n{lines}")


def write_experiment(root, number, samples=11, watts=100.0, **changes):
    """As the runner does, it records the plain sum of the samples as the GPU's energy."""
    name = f"vision_net_{number:03}"
    write_energy(root / name / "energy", samples, watts)
    document = {
        "experiment_id": name,
        "timestamp": (START + timedelta(hours=number)).isoformat(),
        "repository": "vision",
        "model": "net",
        "hyperparameters": {"epochs": number},
        "duration_seconds": 2.0 * samples,
        "energy_metrics": {
            "cpu_energy_pkg_joules": 60.0 * samples,
            "cpu_energy_ram_joules": 4.0 * samples,
            "gpu_energy_total_joules": watts * samples,
        },
        "performance_metrics": {"accuracy": 0.9},
        "training_success": True,
    }
    (root / name / "experiment.json").write_text(json.dumps(document | changes))
    return root / name
