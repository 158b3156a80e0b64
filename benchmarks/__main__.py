"""Run the benchmarks that are named, or all of them, and print one table."""

import argparse
import os
import pkgutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks import cases
from benchmarks.harness.isolation import isolate
from benchmarks.harness.lab import BenchmarkError, Lab
from benchmarks.harness.table import Row, describe_setting, render


def main() -> int:
    known = [module.name for module in pkgutil.iter_modules(cases.__path__)]
    parser = argparse.ArgumentParser("make bench ARGS=...", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    names = parser.parse_args().names or known
    if unknown := [name for name in names if name not in known]:
        parser.error(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(known)}")
    chosen = {name: import_module(f"{cases.__name__}.{name}") for name in names}
    if any(case.USES_PEERS for case in chosen.values()):
        isolate()

    rows: list[Row] = []
    failures, loads = [], [os.getloadavg()[0]]
    with tempfile.TemporaryDirectory(prefix="wattlab-bench-") as folder:
        lab = Lab(Path(folder))
        for name, case in chosen.items():
            print(f"{name}: {case.__doc__.splitlines()[0]}", file=sys.stderr)
            try:
                rows += list(case.run(lab))  # a failed check voids all of a benchmark's rows
            except BenchmarkError as error:
                failures.append(f"{name} gave no figures: {error}")
            loads.append(os.getloadavg()[0])
    print("", describe_setting(loads), "", render(rows), *failures, sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchmarkError as error:
        print(f"bench: {error}", file=sys.stderr)
        sys.exit(2)
