"""Serving this host's figures to Prometheus."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib.resources import files

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from wattlab.errors import WattlabError
from wattlab.integrations.metrics import families
from wattlab.recording.live import Watcher


@dataclass(frozen=True)
class Exporter:
    url: str
    problems: tuple[str, ...]
    """What cannot be read on this host, and so has no series."""


class _HostCollector(Collector):
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher

    def collect(self) -> Iterator[Metric]:
        return families(self._watcher.snapshot())


@contextmanager
def serve_metrics(address: str = "127.0.0.1", port: int = 9410) -> Iterator[Exporter]:
    """Serve `/metrics` from other threads while the block runs. Port 0 takes a free one.

    A scrape is answered from memory, and never waits for the driver.
    """
    if not 0 <= port <= 65535:
        raise WattlabError(f"{port} is no port. Give one from 0 to 65535.")
    if not address.strip():  # as from an unset shell variable, which must not open every interface
        raise WattlabError("The address is empty. Give 127.0.0.1, or 0.0.0.0 for every interface.")
    with closing(Watcher()) as watcher:
        registry = CollectorRegistry(auto_describe=True)
        registry.register(_HostCollector(watcher))
        try:
            server, thread = start_http_server(port, address, registry)
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise WattlabError(
                f"Cannot listen on {address} port {port}: {reason}. Choose another port, or an "
                "address of this host."
            ) from error
        host = f"[{address}]" if ":" in address else address
        try:
            yield Exporter(f"http://{host}:{server.server_port}/metrics", watcher.problems)
        finally:
            server.shutdown()
            server.server_close()
            thread.join()


def dashboard() -> str:
    """The Grafana dashboard for these metrics, as JSON."""
    return files("wattlab.integrations").joinpath("grafana.json").read_text(encoding="utf-8")
