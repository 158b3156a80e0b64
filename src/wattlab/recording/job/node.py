"""One machine's figures, from the parts of all the tasks that ran on it."""

from collections.abc import Sequence
from dataclasses import replace

from wattlab.recording.job.node_readings import NodeReadings
from wattlab.recording.results import Results, work_out_from
from wattlab.schema.record import Ending, Host, Inventory, SamplerCost
from wattlab.store import layout
from wattlab.store.documents import read_document
from wattlab.store.job import kernel, outcome
from wattlab.store.marks import read_marks
from wattlab.store.record import Record
from wattlab.timeline.series import Window


def work_out_node(name: str, records: Sequence[Record]) -> Results:
    """Over the time from the first task's start to the last one's end."""
    first, endings = records[0], [record.ending for record in records]
    warnings = [warning for ending in endings for warning in ending.warnings]
    if others := sorted({record.host.machine.name for record in records} - {name}):
        warnings.append(
            f"It shares a machine and devices with {', '.join(others)}, so they are one node."
        )
    status, exit_code = outcome([(ending.status, ending.exit_code) for ending in endings])
    end_s = max(ending.end_s for ending in endings)
    ending = Ending(status, end_s, exit_code, None, tuple(warnings), _cost(endings))
    host = replace(
        first.host,
        machine=replace(first.host.machine, name=name),
        inventory=_inventory([record.host.inventory for record in records]),
    )
    folders = [record.host_folder / layout.SPANS for record in records]
    marks = read_marks(folders, Window(host.start_s, end_s))
    return work_out_from(replace(first, host=host, ending=ending), NodeReadings(records), marks)


def work_out_block(block: Record) -> Results:
    """A stretch of one task's time, with the devices and the work of the host's other tasks."""
    records = [block]
    for part in layout.parts_of_host(block.host_folder):
        host = read_document(part / layout.HOST, Host)
        if part != block.host_folder and kernel(host) == kernel(block.host):
            host = replace(host, start_s=block.host.start_s)
            records.append(replace(block, host=host, host_folder=part))
    return work_out_node(block.host.machine.name, records)


def _inventory(each: Sequence[Inventory]) -> Inventory:
    devices = {device.id: device for inventory in each for device in inventory.devices}
    measured = {"cpu" if device.kind == "package" else device.kind for device in devices.values()}
    problems = []
    for problem in dict.fromkeys(problem for inventory in each for problem in inventory.problems):
        if problem.part not in measured:
            problems.append(problem)
        elif problem.part == "gpu" and problem.lacking:
            problems.append(replace(problem, part="a task's GPUs"))
    if any(problem.part == "gpu" and problem.lacking for problem in problems):
        problems = [problem for problem in problems if problem.lacking or problem.part != "gpu"]
    return Inventory(
        tuple(devices.values()),
        tuple(problems),
        tuple(warning for inventory in each for warning in inventory.warnings),
        next((inventory.gpu_driver for inventory in each if inventory.gpu_driver), None),
    )


def _cost(endings: Sequence[Ending]) -> SamplerCost | None:
    costs = [ending.sampler for ending in endings if ending.sampler]
    if len(costs) < len(endings):
        return None
    return replace(costs[0], cpu_percent=sum(cost.cpu_percent for cost in costs))
