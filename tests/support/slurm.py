"""A real one-node Slurm on 127.0.0.1. It keeps no accounts, so `sacct` does not answer."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.ports import free_port, wait_for

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "mungekey")
CONFIGURATION = """\
ClusterName=loop
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={folder}/munge.sock
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
MessageTimeout=60
ReturnToService=2
GresTypes=gpu
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000 Gres=gpu:pretend:1
PartitionName=main Nodes=n1 Default=YES State=UP MaxTime=30
PartitionName=urgent Nodes=n1 State=UP PriorityTier=2 PreemptMode=OFF
PartitionName=closed Nodes=n1 State=DOWN
"""


def why_no_slurm():
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        return f"{missing[0]} is not installed; Debian's slurmctld, slurmd, slurm-client and munge have all it needs"
    if os.geteuid():
        return "Slurm's daemons must run as root"
    return None


def slurm_says(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@contextmanager
def loopback_slurm():
    """Slurm's commands reach it while SLURM_CONF is set. It has one GPU, of which no program can make use."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # a socket's path must be short
        for name in ("state", "spool"):
            (folder / name).mkdir()
        ports = {"controller_port": free_port(), "node_port": free_port()}
        host = socket.gethostname().partition(".")[0]
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, host=host, **ports))
        (folder / "gres.conf").write_text("Name=gpu Type=pretend File=/dev/null\n")
        os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
        stack.callback(os.environ.pop, "SLURM_CONF")

        def start(*command):
            log = stack.enter_context((folder / f"{command[0]}.log").open("w"))
            daemon = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(daemon.terminate)

        subprocess.run(["mungekey", "--create", f"--keyfile={folder}/munge.key"], check=True)
        files = {"socket": "munge.sock", "key-file": "munge.key", "pid-file": "munge.pid", "seed-file": "seed"}
        start("munged", "--foreground", "--force", *(f"--{option}={folder / name}" for option, name in files.items()))
        wait_for((folder / "munge.sock").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "n1")
        wait_for(lambda: slurm_says("sinfo", "--noheader", "--partition=main", "--format=%t") == "idle")
        yield
