"""A network namespace with loopback only, because the peers may look for outside addresses."""

import os
import shutil
import subprocess
import sys

from benchmarks.harness.lab import BenchmarkError

_OUTER = "BENCH_OUTER_NAMESPACE"
_WAYS = (["unshare", "--net"], ["unshare", "--net", "--map-root-user"])


def isolate() -> None:
    """Start this program again inside a new namespace. Returns only in there."""
    ip = shutil.which("ip") or shutil.which("ip", path="/usr/sbin:/sbin")
    if ip and shutil.which("unshare"):
        loopback_up = [ip, "link", "set", "lo", "up"]
        namespace = os.readlink("/proc/self/ns/net")
        if os.environ.get(_OUTER, namespace) != namespace:
            subprocess.run(loopback_up, check=True)
            return
        for way in _WAYS:
            if subprocess.run([*way, *loopback_up], capture_output=True).returncode == 0:
                again = [*way, sys.executable, *sys.orig_argv[1:]]
                os.execvpe(again[0], again, os.environ | {_OUTER: namespace})
    raise BenchmarkError(
        "The peers run only in a private network namespace, and none can be made here. It needs "
        "Linux with `unshare` and `ip`, and either root or unprivileged user namespaces. "
        "`make bench ARGS=day` involves no peer."
    )
