"""Everything that is worked out from a record: the summary, and the files made for other tools."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from wattlab.errors import WattlabError
from wattlab.formats.energy_folder import GpuSeconds, write_energy_folder
from wattlab.recording.cautions import device_warnings
from wattlab.recording.estimate import WATTS_PER_THREAD, cpu_time_curve
from wattlab.recording.gpu_stats import card_stats, combined_stats
from wattlab.recording.meters import Meter, duplicates, gpu_meters, rapl_meter
from wattlab.recording.parts import ESTIMATE, arrange
from wattlab.recording.seconds import gpu_seconds
from wattlab.schema.record import RUN_FORMAT, Device
from wattlab.schema.summary import DeviceSummary, HostSummary, ProcessStats, Summary
from wattlab.store import layout
from wattlab.store.documents import read_document, write_document
from wattlab.store.readings import Readings
from wattlab.store.record import Record, open_record
from wattlab.timeline.channel import JOB
from wattlab.timeline.curve import Curve
from wattlab.timeline.series import Window


@dataclass(frozen=True)
class Results:
    summary: Summary
    gpu_seconds: GpuSeconds | None


def load(path: Path | str, *, rebuild: bool = False) -> Summary:
    """The summary of the run recorded in `path`, which may be going on or may have been killed.

    With `rebuild`, the summary and `energy/` are worked out again from the readings, and saved.
    """
    folder = Path(path).absolute()
    if folder.name in (layout.SUMMARY, layout.MANIFEST) and folder.is_file():
        folder = folder.parent
    if not rebuild and (folder / layout.SUMMARY).is_file():
        try:
            saved = read_document(folder / layout.SUMMARY, Summary, RUN_FORMAT)
            return replace(saved, path=str(folder))
        except WattlabError:
            if not (folder / layout.MANIFEST).is_file():  # else the readings still tell
                raise
    results = work_out(open_record(folder))
    if rebuild and results.summary.status != "running":
        try:
            save_results(results)
        except OSError as error:
            raise WattlabError(f"Cannot write to {folder}: {error.strerror}.") from error
    return results.summary


def save_results(results: Results) -> None:
    folder = Path(results.summary.path)
    write_energy_folder(folder / layout.ENERGY, results.summary, results.gpu_seconds)
    write_document(folder / layout.SUMMARY, results.summary)


def work_out(record: Record) -> Results:
    manifest, host, ending = record.manifest, record.host, record.ending
    window = Window(host.start_s, ending.end_s)
    readings = Readings(record.host_folder / layout.READINGS)
    warnings = [*ending.warnings, *host.inventory.warnings]

    repeated = duplicates(host.inventory.devices, readings)
    devices: list[DeviceSummary] = []
    counted: dict[Device, Meter] = {}
    for device in host.inventory.devices:
        described, meter = _device(device, record, readings, window, device.id in repeated)
        devices.append(described)
        if described.counted:
            counted[device] = meter
        power = readings.series(device.id, "power_w").within(window)
        warnings += device_warnings(described, power, window)

    cpu_time = cpu_time_curve(readings.series(JOB, "cpu_s"), window, ending.cpu_time_s)
    parts = arrange(host.inventory, counted, cpu_time, manifest.watts_per_thread)
    cards = {device.id: device.gpu_stats for device in devices if device.gpu_stats}
    estimated = ESTIMATE in parts.meters
    summary = Summary(
        format=RUN_FORMAT,
        run_id=manifest.run_id,
        path=str(record.folder),
        status=ending.status,
        exit_code=ending.exit_code,
        command=manifest.command,
        cwd=manifest.cwd,
        git=manifest.git,
        started_at=datetime.fromtimestamp(host.start_s + host.utc_offset_s, UTC).isoformat(),
        duration_s=window.duration_s,
        energy=parts.add_up(lambda device: parts.meters[device].over(window)),
        watts_per_thread=(manifest.watts_per_thread or WATTS_PER_THREAD) if estimated else None,
        gpu_stats=combined_stats(cards, readings, window),
        process=_process_stats(cpu_time, readings, window),
        devices=tuple(devices),
        hosts=(HostSummary(host.machine, host.inventory.gpu_driver),),
        warnings=tuple(dict.fromkeys(warnings)),
    )
    curves = {uuid: parts.meters[uuid].curve for uuid in parts.gpu}
    return Results(summary, gpu_seconds(curves, readings, window, host.utc_offset_s))


def _device(
    device: Device, record: Record, readings: Readings, window: Window, repeated: bool
) -> tuple[DeviceSummary, Meter]:
    is_gpu = device.kind == "gpu"
    meter, check = (
        gpu_meters(device, readings, window) if is_gpu else (rapl_meter(device, readings), None)
    )
    energy = meter.over(window)
    described = DeviceSummary(
        id=device.id,
        kind=device.kind,
        name=device.name,
        host=record.host.machine.name,
        source=device.source,
        energy=energy,
        counted=device.kind in ("package", "dram", "gpu") and not repeated,
        shared=device.shared,
        integrated=check.over(window) if check else None,
        tick_s=meter.curve.tick_s if meter.curve else None,
        gpu_stats=card_stats(device.id, readings, window, energy) if is_gpu else None,
    )
    return described, meter


def _process_stats(cpu_time: Curve | None, readings: Readings, window: Window) -> ProcessStats:
    used_s, coverage = cpu_time.over(window) if cpu_time else (0.0, 0.0)
    return ProcessStats(
        cpu_time_s=used_s if coverage else None,
        cpu_avg_percent=100 * used_s / (coverage * window.duration_s) if coverage else None,
        memory_peak_bytes=readings.series(JOB, "memory_bytes").within(window).highest(),
    )
