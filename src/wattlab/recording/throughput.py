"""A run's throughput: its work set against its devices."""

from collections.abc import Sequence

from wattlab.efficiency.capacity import capacity
from wattlab.efficiency.mfu import efficiency
from wattlab.efficiency.options import Options
from wattlab.recording.work_counts import Work
from wattlab.schema.model_shape import ModelShape
from wattlab.schema.summary import DeviceSummary
from wattlab.schema.throughput import Throughput


def throughput_of(
    work: Work,
    devices: Sequence[DeviceSummary],
    options: Options | None = None,
    shape: ModelShape | None = None,
) -> Throughput:
    options = options or Options()
    names = [
        f"a MIG slice of {device.name}" if device.shared else device.name
        for device in devices
        if device.kind == "gpu" and device.counted
    ]
    per_s = {kind: rate.per_s for kind, rate in work.rates.items()}
    found = efficiency(per_s, options, shape, capacity(names, options, work.dtypes))
    return Throughput(**vars(found), rates=work.rates, dtypes=work.dtypes, count_notes=work.notes)
