"""All the nodes' GPUs on the job's timeline, for the figures that set cards side by side."""

from dataclasses import replace

from wattlab.formats.energy_folder import GpuSeconds
from wattlab.recording.gpu_stats import combined_stats
from wattlab.recording.job.work import Nodes
from wattlab.recording.seconds import gpu_seconds
from wattlab.recording.verdict import diagnose_readings
from wattlab.recording.working_time import declared_work
from wattlab.schema.diagnosis import Diagnosis
from wattlab.schema.summary import GpuStats
from wattlab.schema.throughput import Throughput
from wattlab.store.readings import Readings
from wattlab.timeline.series import Series, Window


class JobCards(Readings):
    """A card goes by `UUID@node`. The job's own readings are those of the first node with one."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._cards = {
            f"{device.id}@{node}": (node, device)
            for node, found in nodes.results.items()
            for device in found.parts.inventory.devices
            if device.kind == "gpu"
        }

    def series(self, device: str, quantity: str) -> Series:
        node, card = self._cards.get(device) or next(iter(self._cards.values()))
        own_id = card.id if device in self._cards else device
        found = self._nodes.results[node].readings.series(own_id, quantity)
        shift_s = self._nodes.shifts_s[node]
        return Series(found.t_s + shift_s, found.values, found.since_s + shift_s)

    def stats(self, window: Window) -> GpuStats:
        each = {
            f"{device.id}@{node}": device.gpu_stats
            for node, found in self._nodes.results.items()
            for device in found.summary.devices
            if device.gpu_stats
        }
        return combined_stats(each, self, window)

    def seconds(self, window: Window, start_unix_s: float) -> GpuSeconds | None:
        curves = {}
        for name, (node, card) in self._cards.items():
            curve = self._nodes.results[node].parts.meters[card.id].curve
            curves[name] = curve and replace(curve, t_s=curve.t_s + self._nodes.shifts_s[node])
        return gpu_seconds(curves, self, window, start_unix_s)

    def diagnosis(self, throughput: Throughput | None) -> Diagnosis | None:
        if not self._cards:
            return None
        results = self._nodes.results
        counting = {node: found for node, found in results.items() if found.marks.counted}
        work = {node: declared_work(r.marks, r.window) for node, r in (counting or results).items()}
        cards = [replace(card, id=name) for name, (_, card) in self._cards.items()]
        return diagnose_readings(cards, self, self._nodes.hull(work), throughput)
