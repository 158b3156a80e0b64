"""A real Prometheus, with a past that the test writes and targets that it scrapes.

with private_network() as network:
    server = start_prometheus(network, tmp_path, targets=["127.0.0.1:9400"])
    wait_for(lambda: server.query("up == 1"), "the first scrape")
"""

import json
import subprocess
from dataclasses import dataclass
from urllib.parse import urlencode

from .netns import Namespace, program, wait_for


@dataclass(frozen=True)
class Prometheus:
    network: Namespace
    url: str

    def query(self, expression):
        """The series of an instant query, which must be valid."""
        address = f"{self.url}/api/v1/query?{urlencode({'query': expression})}"
        reply = json.loads(self.network.get(address))
        assert reply["status"] == "success", (expression, reply)
        return reply["data"]["result"]


def start_prometheus(network, folder, targets=(), history=(), port=9090, interval="500ms"):
    """`history` holds lines of `name{labels} value unix_seconds`, each series in order of time."""
    binary, data = program("prometheus"), folder / "prometheus-data"
    if history:
        past = folder / "history.txt"
        with past.open("w") as file:
            file.writelines(f"{line}\n" for line in history)
            file.write("# EOF\n")
        load = ["tsdb", "create-blocks-from", "--max-block-duration=1000h", "openmetrics"]
        subprocess.run([program("promtool"), *load, past, data], check=True, capture_output=True)
    jobs = [{"job_name": "gpus", "static_configs": [{"targets": list(targets)}]}]
    config = folder / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": interval}, "scrape_configs": jobs}))
    log, url = folder / "prometheus.log", f"http://127.0.0.1:{port}"
    process = network.start(
        binary,
        f"--config.file={config}",
        f"--storage.tsdb.path={data}",
        "--storage.tsdb.retention.time=100y",
        f"--web.listen-address=127.0.0.1:{port}",
        log=log,
    )

    def ready():
        assert process.poll() is None, log.read_text()
        return "is Ready" in network.get(f"{url}/-/ready")

    wait_for(ready, "Prometheus")
    return Prometheus(network, url)
