"""Planning a mutation study, and running or resuming it."""

from collections.abc import Callable, Sequence
from pathlib import Path

from wattlab.formats.models_config import read_models_config
from wattlab.study.batch import Progress
from wattlab.study.exports import save_loads
from wattlab.study.mutate.request import find_config, overridden, requested
from wattlab.study.mutate.translate import MutationPlan, translate
from wattlab.study.result import StudyResult
from wattlab.study.runner import execute


def plan_mutation(
    experiment_config: Path | str | None = None,
    folder: Path | str | None = None,
    *,
    config: Path | str | None = None,
    repo: str | None = None,
    model: str | None = None,
    mutate: str | Sequence[str] | None = None,
    runs: int | None = None,
    governor: str | None = None,
    max_retries: int | None = None,
    seed: int | None = None,
) -> MutationPlan:
    """The study for an experiment file, or for `repo`, `model` and `mutate`. Writes nothing.

    The arguments are the flags of `wattlab mutate`. Read the plan's `warnings`: they name every
    instruction that will not be followed. Raises `WattlabError` for bad input.
    """
    experiments = requested(experiment_config, repo, model, mutate)
    experiments = overridden(experiments, runs, max_retries)
    models = read_models_config(find_config(config))
    return translate(experiments, models, seed, governor, None if folder is None else Path(folder))


def run_mutation(
    plan: MutationPlan,
    *,
    executor: str = "local",
    strict: bool = False,
    watts_per_thread: float | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> StudyResult:
    """Run the study that `plan_mutation` returned, or resume it, as `run_study` does."""
    unsaved = bool(plan.loads)

    def report(progress: Progress) -> None:
        nonlocal unsaved
        if unsaved:  # the first report comes once the folder is ours, and before any run
            save_loads(progress.folder, plan.loads)
            unsaved = False
        if on_progress:
            on_progress(progress)

    return execute(plan.study, plan.config, plan.folder, strict, watts_per_thread, report, executor)
