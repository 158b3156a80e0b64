"""Each host of a training job joins the recording that is going on, or begins its part of one.

Trainers start their ranks in many ways, so the ranks agree through `torch.distributed`.
"""

import atexit
import os
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import psutil

from wattlab.errors import WattlabError
from wattlab.recording import blocks, sink
from wattlab.recording.recorder import Options
from wattlab.schema.record import Status, Task
from wattlab.schema.summary import Summary
from wattlab.sensors.target import Target

T = TypeVar("T")

_VISIBLE = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class _Rank:
    host: str
    pid: int
    visible: str | None
    recording: bool
    token: str
    """The first rank's names the job."""


def gather(value: T) -> list[T]:
    """Every rank's value. All of them must call this together."""
    dist: Any = sys.modules.get("torch.distributed")
    if not (dist and dist.is_available() and dist.is_initialized()):
        return [value]
    values = [value] * dist.get_world_size()
    with sys.modules["torch"].inference_mode(False):
        dist.all_gather_object(values, value)
    return values


class SharedRecording:
    """Every rank makes one at the same point. One rank of each host has the summary."""

    def __init__(self, folder: Path | None) -> None:
        live = sink.current is not None and blocks.is_live(sink.current.host_folder)
        me = _Rank(
            os.uname().nodename, os.getpid(), os.environ.get(_VISIBLE), live, uuid.uuid4().hex
        )
        everyone = gather(me)
        here = [rank for rank in everyone if rank.host == me.host]
        leader = max(here, key=lambda rank: rank.recording)
        self._block: blocks.OwnBlock | blocks.JoinedBlock | None = None
        self._guest: sink.Sink | None = None
        self._pid = me.pid
        problem = None
        if me == leader:
            try:
                options = Options() if live else Options(folder, task=_task(me, everyone))
                self._block = _begin(me, here, options)
            except WattlabError as error:  # told to the others, which would wait for ever
                problem = str(error)
        atexit.register(self.abandon, "failed")
        answers = gather((problem, sink.current.host_folder if sink.current else None))
        if problems := [problem for problem, _ in answers if problem]:
            self.abandon("failed")
            raise WattlabError(problems[0])
        if me != leader and not live and (host_folder := answers[everyone.index(leader)][1]):
            self._guest = blocks.publish(host_folder)

    def end(self) -> Summary | None:
        if sink.current is not None:
            sink.current.flush()
        gather(None)  # every rank's spans are on disk
        return self.abandon("completed")

    def abandon(self, status: Status) -> Summary | None:
        """End without the other ranks, which may be gone."""
        atexit.unregister(self.abandon)
        block, guest, self._block, self._guest = self._block, self._guest, None, None
        if os.getpid() != self._pid:
            return None
        if guest:
            blocks.withdraw(guest)
        return block.end(status, None) if block else None


def _task(me: _Rank, everyone: list[_Rank]) -> Task | None:
    hosts = list(dict.fromkeys(rank.host for rank in everyone))
    if len(hosts) == 1:
        return None
    job, count = f"training-{everyone[0].token[:8]}", len(hosts)
    return Task(job, "host", hosts.index(me.host), count, count, me.token)


def _begin(me: _Rank, here: list[_Rank], options: Options) -> blocks.OwnBlock | blocks.JoinedBlock:
    if me.recording and sink.current is not None:
        return blocks.JoinedBlock(sink.current, options)
    environ = dict(os.environ)
    if any(rank.visible is None for rank in here):
        environ.pop(_VISIBLE, None)
    else:  # a launcher may have given each rank its own card
        cards = (card for rank in here for card in (rank.visible or "").split(","))
        environ[_VISIBLE] = ",".join(dict.fromkeys(filter(None, cards)))
    return blocks.OwnBlock(Target(_common_ancestor([r.pid for r in here]), environ), options)


def _common_ancestor(pids: list[int]) -> int:
    """The nearest process whose tree holds every rank: the first rank, or their launcher."""
    try:
        lines = [[pid, *(p.pid for p in psutil.Process(pid).parents())] for pid in pids]
    except psutil.Error:
        return os.getpid()
    shared = (pid for pid in lines[0] if all(pid in line for line in lines))
    return next((pid for pid in shared if pid > 1), os.getpid())
