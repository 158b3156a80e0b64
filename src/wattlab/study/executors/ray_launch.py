"""Starting tasks on Ray nodes that are free."""

import pickle
import random
import secrets
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import ray
from ray._private.state import available_resources_per_node

from wattlab._version import __version__
from wattlab.errors import WattlabError
from wattlab.schema.resources import Resources
from wattlab.study.batch import Batch
from wattlab.study.executors import ray_spool as spool
from wattlab.study.executors.base import Task
from wattlab.study.executors.ray_actor import WattlabRun
from wattlab.study.executors.ray_nodes import Node, call, claim, room, upload
from wattlab.study.executors.ray_state import Flight


def free_places(nodes: list[Node], wanted: Resources, flights: Iterable[Flight]) -> list[Node]:
    """A node for each run that can start now. Shuffled, so that none gets a part of the design."""
    free = available_resources_per_node()  # type: ignore[no-untyped-call]
    taken = Counter(flight.node_id if wanted.pack else flight.host for flight in flights)
    places: list[Node] = []
    for node in nodes:
        unit = node.id if wanted.pack else node.host  # one machine can hold several Ray nodes
        count = min(room(node, wanted) - taken[unit], room(node, wanted, free.get(node.id, {})))
        taken[unit] += max(count, 0)
        places += [node] * count
    return random.SystemRandom().sample(places, len(places))


class Launcher:
    def __init__(self, batch: Batch, wanted: Resources, archive: Path, token: str) -> None:
        self._batch, self._wanted, self._archive = batch, wanted, archive
        # Each driver sends its own copy, and leaves an earlier driver's to the runs that use it.
        self._project = f"{token}/project-{secrets.token_hex(6)}"
        self._staged: set[str] = set()

    def prepare(self, node: Node, name: str, task: Task) -> None:
        if node.id not in self._staged:
            if (theirs := call(node, spool.version)) != __version__:
                raise WattlabError(
                    f"{node.host} has wattlab {theirs}, and this is {__version__}. "
                    "Install the same version on every node."
                )
            upload(self._archive, node, f"{self._project}.tar")
            call(node, spool.unpack_project, self._project)
            self._staged.add(node.id)
        order = self._archive.with_name(spool.ORDER)
        order.write_bytes(pickle.dumps((self._batch, task)))
        upload(order, node, f"{name}/{spool.ORDER}")

    def start(self, node: Node, name: str, flight: Flight, head: Node) -> None:
        """Detached, so that it outlives the driver. Ray never starts it a second time."""
        needs = claim(node, self._wanted)
        _ACTOR.options(
            name=flight.actor,
            lifetime="detached",
            max_restarts=0,
            scheduling_strategy=node.pin,
            num_cpus=needs["CPU"],
            num_gpus=needs["GPU"],
            memory=needs.get("memory") or None,
        ).remote(name, self._project, self._wanted.gpus, self._wanted.pack, head)


_ACTOR = ray.remote(WattlabRun)
