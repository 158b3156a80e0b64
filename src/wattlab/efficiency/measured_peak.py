"""The best that this machine's device does on large matrix products and copies."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from wattlab.efficiency.torch_flops import import_torch
from wattlab.errors import WattlabError

SIZES = (256, 512, 1024, 2048, 4096, 8192)
TRIAL_S = 0.03
TRIALS = 3
# The next size takes eight times as long.
SLOW_S = 0.05
# Well past any cache.
COPY_BYTES = {"cuda": 2**30, "cpu": 2**28}
_TYPES = {"fp32": "float32", "tf32": "float32", "fp16": "float16", "bf16": "bfloat16"}


@dataclass(frozen=True)
class MeasuredPeak:
    device: str
    dtype: str
    tflops: float
    gb_per_s: float


def measure_peak(dtype: str | None) -> MeasuredPeak:
    """On PyTorch's current CUDA device, or else on the CPU."""
    torch = import_torch()
    gpu = torch.cuda.is_available()
    native_bf16 = gpu and (torch.version.hip or torch.cuda.get_device_capability() >= (8, 0))
    dtype = dtype or ("bf16" if native_bf16 else "fp16" if gpu else "fp32")
    if dtype not in _TYPES or (dtype == "tf32" and not gpu):
        raise WattlabError(f"The {dtype} peak cannot be measured here. Give --peak-tflops.")
    device = "cuda" if gpu else "cpu"
    wait = torch.cuda.synchronize if gpu else lambda: None
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if dtype == "tf32" else "highest")
    try:
        tflops = _products(torch, device, getattr(torch, _TYPES[dtype]), wait)
        source = torch.ones(COPY_BYTES[device] // 4, dtype=torch.float32, device=device)
        copy_s = _best_s(partial(torch.empty_like(source).copy_, source), wait)
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise WattlabError(f"Cannot measure the peak ({reason}). Give --peak-tflops.") from error
    finally:
        torch.set_float32_matmul_precision(precision)
    name = torch.cuda.get_device_name() if gpu else "CPU"
    return MeasuredPeak(name, dtype, tflops, 2 * COPY_BYTES[device] / copy_s / 1e9)


def _products(torch: Any, device: str, dtype: Any, wait: Callable[[], None]) -> float:
    best, generator = 0.0, torch.Generator(device).manual_seed(0)
    for size in SIZES:
        # Random values, because zeros draw less power and so run at a higher clock.
        a, b, out = torch.randn(3, size, size, device=device, dtype=dtype, generator=generator)
        took_s = _best_s(partial(torch.mm, a, b, out=out), wait)
        best = max(best, 2 * size**3 / took_s / 1e12)
        if took_s > SLOW_S:
            break
    return best


def _best_s(work: Callable[[], object], wait: Callable[[], None]) -> float:
    def each_s(repeats: int) -> float:
        wait()
        start_s = time.perf_counter()
        for _ in range(repeats):
            work()
        wait()
        return (time.perf_counter() - start_s) / repeats

    work()
    repeats = max(1, round(TRIAL_S / each_s(1)))
    return min(each_s(repeats) for _ in range(TRIALS))
