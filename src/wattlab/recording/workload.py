"""A steady load for `doctor --validate`."""

import os
import select
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec

GPU_START_S = 90.0
# Each loop ends by itself if its parent dies.
_SPIN = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): sum(range(100_000))"
_MULTIPLY = """
import os, sys, torch
cards = range(torch.cuda.device_count())
matrices = [torch.randn(4096, 4096, device=f"cuda:{card}") for card in cards]
if not matrices: sys.exit()
print(flush=True)
while os.getppid() == int(sys.argv[1]):
    products = [matrix @ matrix for _ in range(8) for matrix in matrices]
    for card in cards: torch.cuda.synchronize(card)
"""


@contextmanager
def loaded(*, gpu: bool) -> Iterator[str]:
    """Keep the CPUs busy, and the GPUs if PyTorch can. Gives a description of the load."""
    with ExitStack() as stack:

        def launch(*arguments: str) -> "subprocess.Popen[bytes]":
            process = subprocess.Popen(
                [sys.executable, *arguments, str(os.getpid())],
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        note = ""
        if gpu:
            output = launch("-c", _MULTIPLY).stdout if find_spec("torch") else None
            started = output and select.select([output], [], [], GPU_START_S)[0] and output.read(1)
            note = (
                ", and matrix products on the GPUs"
                if started
                else "; the GPUs were left as they were, since loading them needs PyTorch with CUDA"
            )
        affinity = getattr(os, "sched_getaffinity", None)
        threads = len(affinity(0)) if affinity else os.cpu_count() or 1
        for _ in range(threads):
            launch("-I", "-S", "-c", _SPIN)
        yield f"load on {threads} CPU threads{note}"
