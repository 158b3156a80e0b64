"""Two real ranks on loopback that each write a profiler trace: `python gloo_job.py FOLDER`.

In each profiled step rank 1 dawdles, so rank 0 has to wait for it inside the all-reduce.
"""

import os
import sys
import time

import torch
import torch.distributed as dist

STEPS = 3
DAWDLE_S = 0.1


def work(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
    name = f"{folder}/rank{rank}.json{'.gz' * rank}"
    with torch.profiler.profile(
        schedule=torch.profiler.schedule(wait=0, warmup=2, active=STEPS, repeat=1),
        on_trace_ready=lambda profiler: profiler.export_chrome_trace(name),
    ) as profiler:
        for _ in range(2 + STEPS):
            loss = model(torch.ones(8, 64)).sum()
            time.sleep(DAWDLE_S * rank)
            loss.backward()
            profiler.step()
    dist.barrier()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    child = os.fork()
    work(int(not child), sys.argv[1])
    os._exit(child and os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
