"""The words of a diagnosis."""

from collections.abc import Sequence

from wattlab.schema.diagnosis import Evidence, Verdict

NEXT_STEPS: dict[Verdict, str] = {
    "input_bound": "The GPU waits for the host. Add loader workers, prefetch, and move decoding "
    "out of the loop; time a few steps on one cached batch to confirm it.",
    "launch_bound": "The kernels are too small to fill the GPU. Fuse them (torch.compile, CUDA "
    "graphs) or raise the batch size. On several GPUs, waiting for a slow rank looks the same.",
    "memory_bandwidth_bound": "Move fewer bytes: use lower precision, fuse element-wise "
    "operations, or batch more requests over the same weights.",
    "pcie_bound": "Copy less between host and GPU: keep data on the card, send compact types, "
    "and copy from pinned memory with non_blocking=True.",
    "communication_bound": "Overlap communication with computation, or synchronise less often "
    "(gradient accumulation). A profiler trace shows which collectives take the time.",
    "batch_too_small": "Memory is free and no unit is near its limit. Raise the batch size while "
    "throughput still rises.",
    "throttled": "The card runs below its clock. Check its cooling, power supply and power limit "
    "with `nvidia-smi -q -d PERFORMANCE,POWER,TEMPERATURE`.",
    "compute_bound": "The GPU is well used. What is left is less arithmetic: lower precision on "
    "the tensor cores, less recomputation, or a smaller model.",
}

_PHRASES = {
    "util_percent": "a kernel was running {:.0f}% of the time",
    "sm_active_percent": "SMs {:.0f}% active",
    "tensor_active_percent": "tensor cores {:.0f}% active",
    "pipe_active_percent": "busiest other pipe {:.0f}% active",
    "memory_bandwidth_percent": "memory bandwidth {:.0f}% used",
    "memory_util_percent": "memory was read or written {:.0f}% of the time",
    "memory_used_percent": "memory {:.0f}% full",
    "pcie_percent": "PCIe at {:.0f}% of the link",
    "nvlink_bytes_per_s": "NVLink at {:.1f} GB/s",
    "throttled_percent": "slowed by heat or the power supply {:.0f}% of the time",
    "power_capped_percent": "at the power cap {:.0f}% of the time",
    "clock_percent": "SM clock at {:.0f}% of its highest",
    "mfu": "MFU {:.1%}",
    "communication_share": "communication takes {:.0%} of the time",
    "scaling_efficiency": "scaling efficiency {:.0%}",
    "host_cpu_percent": "the job used {:.0f}% of one CPU",
}


def findings(evidence: Evidence, names: Sequence[str]) -> tuple[str, ...]:
    """A phrase for each of the named figures that is known."""
    return tuple(
        _PHRASES[name].format(value / 1e9 if name.endswith("bytes_per_s") else value)
        for name in names
        if name in _PHRASES and (value := getattr(evidence, name)) is not None
    )


def what_is_lacking(evidence: Evidence) -> str:
    if evidence.util_percent == 0:
        return "The GPU was never busy. Check that the model and its data are on it."
    if evidence.sm_active_percent is not None or evidence.tensor_active_percent is not None:
        return "No one unit or link is near its limit. A profiler trace shows where the time goes."
    if evidence.mfu is not None:
        return "Without SM and tensor activity, only a profiler trace shows where the time goes."
    return (
        "Being busy says little, and there is no SM or tensor activity to go by. Give spans a "
        "`flops` count to get MFU, or take a profiler trace."
    )
