"""A private network namespace with loopback only, and the services that run in it."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

# Read on import: each test starts without the WATTLAB_ variables.
_REQUIRED = os.environ.get("WATTLAB_REQUIRE_SERVICES") == "1"
_GET = """
import sys, urllib.error, urllib.request
try:
    reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sys.argv[1])
except urllib.error.HTTPError as error:
    reply = error
sys.stdout.buffer.write(reply.read())
"""


def absent(reason):
    (pytest.fail if _REQUIRED else pytest.skip)(reason)


def program(name):
    """Its path. The test is skipped where it is not installed."""
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")
    return found or absent(f"{name} is not installed")


def wait_for(condition, what, timeout_s=240):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result


class Namespace:
    """Every port is free in here. Put `prefix` before a command to run it inside."""

    def __init__(self, prefix):
        self.prefix = prefix
        self.started = []

    def run(self, *command, env=None, **options):
        command = [*self.prefix, *map(str, command)]
        return subprocess.run(command, env=_env(env), capture_output=True, text=True, **options)

    def start(self, *command, log, env=None):
        """A service, which ends with the namespace."""
        with open(log, "ab") as output:
            process = psutil.Popen(
                [*self.prefix, *map(str, command)],
                env=_env(env),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.started.append(process)
        return process

    def get(self, url):
        """The reply's body whatever its status; empty when nothing listens."""
        return self.run(sys.executable, "-IS", "-c", _GET, url).stdout


def _env(extra):
    kept = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    return kept | (extra or {})


@contextmanager
def private_network():
    root, ip, nsenter = os.geteuid() == 0, program("ip"), program("nsenter")
    # Slurm resolves no address on a machine that has 127.0.0.1 alone.
    setup = '"$0" link set lo up && "$0" addr add 127.0.0.2/8 dev lo && echo up && exec cat'
    with subprocess.Popen(
        [
            program("unshare"),
            "--net",
            *([] if root else ["--map-root-user"]),
            "sh",
            "-c",
            setup,
            ip,
        ],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as holder:
        if holder.stdout.readline() != "up\n":
            absent("no network namespace can be made here: it needs root or user namespaces")
        as_user = [] if root else ["--user", "--preserve-credentials"]
        namespace = Namespace([nsenter, f"--target={holder.pid}", "--net", *as_user])
        try:
            yield namespace
        finally:
            for process in reversed(namespace.started):
                with suppress(psutil.NoSuchProcess):
                    for member in [*process.children(recursive=True), process]:
                        with suppress(psutil.NoSuchProcess):
                            member.kill()
                process.wait()
