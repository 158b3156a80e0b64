"""The Ray executor, once connected: a detached actor per task, on a node that it has to itself."""

import secrets
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import ray

from wattlab.errors import WattlabError
from wattlab.schema.resources import Resources
from wattlab.study.batch import Batch
from wattlab.study.executors import ray_spool as spool
from wattlab.study.executors import ray_state as saved
from wattlab.study.executors.base import Ended, Note, Task
from wattlab.study.executors.ray_collect import collect
from wattlab.study.executors.ray_launch import Launcher, free_places
from wattlab.study.executors.ray_nodes import NodeLost, call, live_nodes, room, suitable

PAUSE_S = 0.5
PATIENCE_S = 10.0


class Ray:
    def __init__(
        self, batch: Batch, address: str, archive: Path, stop: threading.Event, note: Note
    ) -> None:
        self._folder, self._stop, self._note = batch.folder, stop, note
        self._wanted = batch.study.resources or Resources()
        self._nodes = live_nodes()
        self._head = next((node for node in self._nodes if node.is_head), self._nodes[0])
        old = saved.read_state(batch.folder)
        if old and old.address != address and old.head_id != self._head.id:
            saved.require_no_ray_runs(batch.folder)
        token, flights = (old.token, old.flights) if old else (secrets.token_hex(6), ())
        self._state = saved.State(saved.FORMAT, token, address, self._head.id, flights)
        self._launcher = Launcher(batch, self._wanted, archive, token)
        self._queue: deque[Task] = deque()
        self._dropped: list[Ended] = []
        self._used = {self._head.host, *(flight.host for flight in flights)}
        self._complain_at_s = time.monotonic() + PATIENCE_S
        self._check_nodes()

    @property
    def slots(self) -> int:
        most = sum(room(node, self._wanted) for node in suitable(self._nodes, self._wanted))
        return max(min(most, self._wanted.concurrency or most), 1)

    def adopt(self) -> Sequence[Task]:
        if flights := self._state.flights:
            self._note(f"Picking up from the Ray cluster: {_listed(flights)}.")
        return [flight.task for flight in flights]

    def submit(self, tasks: Sequence[Task]) -> None:
        self._queue += tasks

    def wait(self) -> Sequence[Ended]:
        if dropped := self._dropped:
            self._dropped = []
            return dropped
        self._nodes = live_nodes()
        self._launch()
        going = set(ray.util.list_named_actors())
        for flight in self._state.flights:
            if flight.actor not in going:
                return [self._land(flight)]
        self._stop.wait(PAUSE_S)
        return ()

    def withdraw(self) -> None:
        self._dropped += map(Ended, self._queue)
        self._queue.clear()

    def farewell(self) -> str | None:
        if not (flights := self._state.flights):
            return None
        return (
            f"Still on the Ray cluster: {_listed(flights)}. They go on, no more are started, and "
            f"the same command picks them up. To cancel: {saved.cancel_command(self._folder)}"
        )

    def close(self) -> None:
        if not self._state.flights:
            for node in self._nodes:
                with suppress(WattlabError):
                    if node.host in self._used:
                        call(node, spool.remove, self._state.token)

    def _check_nodes(self) -> None:
        usable = suitable(self._nodes, self._wanted)
        if not (usable or self._state.flights):
            offers = {
                f"{n.cpus:g} CPUs, {n.gpus:g} GPUs and {n.memory_bytes / 2**30:.0f} GB"
                for n in self._nodes
            }
            raise WattlabError(
                f"No node of the Ray cluster has what a run needs; they offer "
                f"{'; '.join(sorted(offers))}. Add a node, or ask for less under [resources]."
            )
        ours = {self._head.id, ray.get_runtime_context().get_node_id()}
        if self.slots > 1 and (shared := sorted(node.host for node in usable if node.id in ours)):
            self._note(
                f"On {' and '.join(shared)}, the CPU sensors also see wattlab collecting other "
                "runs. To keep runs off a node, start Ray there with --num-cpus=0."
            )

    def _launch(self) -> None:
        if not self._queue:
            return
        nodes = suitable(self._nodes, self._wanted)
        for node in free_places(nodes, self._wanted, self._state.flights)[: len(self._queue)]:
            if self._stop.is_set():
                return
            flight = saved.Flight(secrets.token_hex(6), self._queue[0], node.id, node.host)
            name = self._state.folder_of(flight)
            self._used.add(node.host)
            with suppress(NodeLost):
                self._launcher.prepare(node, name, flight.task)
                self._save((*self._state.flights, flight))
                self._launcher.start(node, name, flight, self._head)
                self._queue.popleft()
        if not self._state.flights and time.monotonic() > self._complain_at_s:
            self._complain_at_s = float("inf")
            self._note("Waiting for a Ray node that is free. `ray status` shows what is in use.")

    def _land(self, flight: saved.Flight) -> Ended:
        # A machine that rejoins the cluster has a new id, and still has the files.
        alike = [node for node in live_nodes() if node.host == flight.host]
        node = max(alike, key=lambda node: node.id == flight.node_id, default=None)
        name = self._state.folder_of(flight)
        ended = collect(self._folder, flight, name, self._head, node)
        self._save(tuple(other for other in self._state.flights if other != flight))
        for holder in {self._head, node or self._head}:
            with suppress(WattlabError):
                call(holder, spool.remove, name)
        self._complain_at_s = time.monotonic() + PATIENCE_S
        return ended

    def _save(self, flights: tuple[saved.Flight, ...]) -> None:
        self._state = replace(self._state, flights=flights)
        saved.save_state(self._folder, self._state)


def _listed(flights: Sequence[saved.Flight], most: int = 10) -> str:
    names = [f"{flight.task.key} on {flight.host}" for flight in flights[:most]]
    return ", ".join(names) + (f" and {len(flights) - most} more" if len(flights) > most else "")
