"""What a study's folder says about the study and about each attempt at a run."""

from dataclasses import dataclass

from wattlab.schema.record import Status
from wattlab.schema.study import Study, Value
from wattlab.schema.summary import EnergyParts, GpuStats

STUDY_FORMAT = 1


@dataclass(frozen=True)
class StudyManifest:
    """`study.json`. Its format number also covers the journal."""

    format: int
    study: Study
    file: str
    """The study file. Commands run in its folder."""
    created_at: str
    wattlab_version: str


@dataclass(frozen=True)
class PlannedRun:
    experiment_id: str
    """Its place in the design: unique in the study, and shared by its attempts."""
    config_id: str
    """The design point. The same file gives the same ids, also when `runs` is raised."""
    model: str
    values: dict[str, Value]
    mode: str = "solo"


@dataclass(frozen=True)
class Attempt:
    """A line of `journal.jsonl`: all that the run table needs, so no run folder is opened."""

    run: PlannedRun
    number: int
    batch: str
    """When the runner that made this attempt was started."""
    folder: str
    """The attempt's recording, relative to the study's folder."""
    run_id: str
    host: str | None
    status: Status
    exit_code: int | None
    started_at: str
    duration_s: float
    cpu_time_s: float | None
    energy: EnergyParts
    watts_per_thread: float | None
    gpu_stats: GpuStats
    metrics: dict[str, float | None]
    error: str | None = None
    warnings: tuple[str, ...] = ()
