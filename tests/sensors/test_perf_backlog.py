import time
from contextlib import closing

from wattlab.sensors.perf import PerfSensor


def test_reports_that_piled_up_are_not_taken_for_later_energy(sysfs):
    sysfs.perf()
    with closing(PerfSensor(str(sysfs.root / "bin" / "perf"), ["power/energy-pkg/"])) as sensor:
        (opened_j,) = sensor.read()
        time.sleep(1)  # as while a slow GPU driver opens
        (first_j,) = sensor.read()
    assert first_j - opened_j > 30  # of the 40 J drawn meanwhile; one report holds 4 J
