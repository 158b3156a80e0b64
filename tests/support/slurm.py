"""A real Slurm of one node, whose GPUs are plain files. It has no accounting."""

import os
import socket
from dataclasses import dataclass
from pathlib import Path

from support.netns import Namespace, program, wait_for

_CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
MessageTimeout=60
BatchStartTimeout=120
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=4000 Gres=gpu:a100:{gpus}
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=other Nodes=ALL State=UP
"""


@dataclass(frozen=True)
class Slurm:
    network: Namespace
    node: str
    folder: Path

    @property
    def env(self):
        return {"SLURM_CONF": str(self.folder / "slurm.conf")}

    def run(self, *command):
        return self.network.run(*command, env=self.env, cwd=self.folder)


def start_slurm(network, folder, gpus=2, extra=""):
    """`folder` must have a short path, since it holds sockets."""
    munged, controller, daemon, _ = map(program, ("munged", "slurmctld", "slurmd", "sinfo"))
    slurm = Slurm(network, socket.gethostname().split(".")[0], folder)
    for name in ("state", "spool"):
        (folder / name).mkdir()
    for index in range(gpus):
        (folder / f"gpu{index}").touch()
    (folder / "gres.conf").write_text(f"Name=gpu Type=a100 File={folder}/gpu[0-{gpus - 1}]\n")
    config = _CONFIG.format(host=slurm.node, folder=folder, gpus=gpus)
    (folder / "slurm.conf").write_text(config + extra)
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)

    log = folder / "slurm.log"
    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    network.start(munged, "-F", "-f", f"--socket={folder}/munge.socket", *files, log=log)
    wait_for((folder / "munge.socket").exists, "munged")
    services = [network.start(p, "-D", log=log, env=slurm.env) for p in (controller, daemon)]

    def idle():
        assert all(service.poll() is None for service in services), log.read_text()
        return slurm.run("sinfo", "-h", "-p", "main", "-o", "%T").stdout.strip() == "idle"

    wait_for(idle, "an idle Slurm node")
    return slurm
