"""From the study's resources to `sbatch`, by way of submitit."""

import contextlib
import io
import os
import re
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any

from wattlab.errors import WattlabError
from wattlab.schema.resources import Resources
from wattlab.schema.study import Study
from wattlab.study.batch import Batch
from wattlab.study.executors.slurm_array import Array, job

_SETUP_S = 60
# The user's defaults, each kept unless the study has this key. Slurm lets the environment win over
# the script, so other variables could override the array's name or its exclusive node.
_DEFAULTS = {
    "SBATCH_ACCOUNT": "account",
    "SBATCH_PARTITION": "partition",
    "SBATCH_QOS": "qos",
    "SBATCH_CONSTRAINT": "constraint",
    "SBATCH_GRES": "gpus",
    "SBATCH_TIMELIMIT": "time_min",
}
_KEPT = ("SBATCH_RESERVATION", "SLURM_CONF", "SLURM_CONF_SERVER")


def require_submittable(batch: Batch) -> None:
    if find_spec("submitit") is None:
        raise WattlabError("The Slurm executor needs submitit: pip install 'wattlab[slurm]'")
    if odd := re.search(r"""[\x00-\x1f\x7f%\\'"]""", str(batch.folder)):
        raise WattlabError(
            f"The path of the study's folder has {odd[0]!r} in it, which a Slurm script would "
            "misread. Choose another folder with -o."
        )


def time_notes(study: Study) -> Iterator[str]:
    limit_min = study.resources.time_min if study.resources else None
    loads = study.background_by_name.values()
    runs = study.warmup_runs + (2 if loads else 1)
    if study.warmup_runs:
        yield f"Each job may get a cold node, so each begins with {study.warmup_runs} warm-up runs."
    if limit_min and study.timeout_s:
        load_s = max((load.warmup_s + load.alone_s for load in loads), default=0)
        needed_s = runs * (study.timeout_s + study.cooldown_s) + load_s + _SETUP_S
        if needed_s > 60 * limit_min:
            yield (
                f"A job can take {needed_s / 60:.1f} min before `timeout_s` ends it, but "
                f"`time_min` is {limit_min}. A run that Slurm ends is interrupted, not timed out."
            )


def send(batch: Batch, array: Array, after: Sequence[str]) -> None:
    """The array starts once the jobs `after` have ended."""
    import submitit

    resources = batch.study.resources or Resources()
    names = [name for name, key in _DEFAULTS.items() if getattr(resources, key) is None]
    kept = {name: os.environ[name] for name in (*names, *_KEPT) if name in os.environ}
    try:
        with submitit.helpers.clean_env(), contextlib.redirect_stderr(io.StringIO()):
            os.environ.update(kept)
            executor = submitit.SlurmExecutor(array.folder, max_num_timeout=0)
            executor.update_parameters(**_parameters(resources, array, after))
            with executor.batch():
                for index, task in array.tasks.items():
                    executor.submit(job, batch, array.folder, index, task)
        array.sent.touch()
    except (RuntimeError, OSError) as error:
        said = " ".join(str(error).replace("sbatch: error: ", "").split())
        raise WattlabError(
            f"Slurm did not take the jobs: {said:.400}. Check [resources] in the study file."
        ) from error


def _parameters(resources: Resources, array: Array, after: Sequence[str]) -> dict[str, Any]:
    kind = f"{resources.gpu_type}:" if resources.gpu_type else ""
    gres = f"gpu:{kind}{resources.gpus}" if resources.gpus else None
    # An exclusive job holds all the node's GPUs; its step gets only those that were asked for.
    step = [f"--gres={gres or 'none'}"] if resources.gpus is not None else []
    step += [f"--cpus-per-task={resources.cpus}"] if resources.cpus else []
    return {
        "job_name": array.name,
        "partition": resources.partition,
        "account": resources.account,
        "qos": resources.qos,
        "constraint": resources.constraint,
        "time": resources.time_min,
        "gres": gres,
        "cpus_per_task": resources.cpus,
        "mem": f"{resources.memory_gb}G" if resources.memory_gb else None,
        "ntasks_per_node": 1,
        "exclusive": None if resources.pack else True,
        "array_parallelism": resources.concurrency or len(array.tasks),
        "dependency": f"afterany:{':'.join(after)}" if after else None,
        "wckey": None,
        "stderr_to_stdout": True,
        "srun_args": step,
        # The driver queues a lost run again. submitit's warning signal would reach the script.
        "additional_parameters": {"no-requeue": True, "signal": "B:CONT@0"},
    }
