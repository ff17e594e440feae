"""Starts netlap on several ranks of this machine, which talk over the loopback interface alone."""

import contextlib
import os
import signal
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from conftest import PROGRAM

TIMEOUT = 150

MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}

# What `--gpus N --device cuda:0` sets by itself, other than a NCCL_HOSTID for each rank.
SHARED_CARD = {
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
    "NCCL_IB_DISABLE": "1",
    "NCCL_P2P_DISABLE": "1",
    "NCCL_SHM_DISABLE": "1",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_MAX_NCHANNELS": "1",
    "NCCL_NET_GDR_LEVEL": "0",
}


def mpirun(size):
    return ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", size]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def started(command, **variables):
    """The running command. Whatever is left of its session afterwards is killed."""
    process = subprocess.Popen(
        list(map(str, command)),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | MPI_SETTINGS | {name: str(value) for name, value in variables.items()},
        start_new_session=True,
    )
    try:
        yield process
    finally:
        for pid in session_of(process):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        process.wait()


def session_of(process):
    """The live processes that `started` gave rise to, each with its parent."""
    found = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, parent, _, session = stat.read_text().rpartition(")")[2].split()[:4]
            if int(session) == process.pid and state != "Z":
                found[int(stat.parent.name)] = int(parent)
    return found


def finish(process, status=0):
    stdout, stderr = process.communicate(timeout=TIMEOUT)
    assert status is None or process.returncode == status, f"{process.args}\n{stdout}\n{stderr}"
    return SimpleNamespace(stdout=stdout, stderr=stderr, returncode=process.returncode)


@dataclass
class Ranks:
    """Called as the `netlap` fixture is. CPUs run under mpirun, and GPU ranks share one card."""

    device: str
    size: int

    def command(self, *args):
        if self.device == "cpu":
            launcher = mpirun(self.size) if self.size > 1 else []
            return [*launcher, PROGRAM, *args, "--device", "cpu", "--threads", 1]
        return [PROGRAM, *args, "--device", "cuda:0", "--gpus", self.size]

    def __call__(self, *args, status=0):
        with started(self.command(*args)) as process:
            return finish(process, status)

    def pid_of(self, process, rank):
        """Both launchers start the ranks in order, and process numbers count on from their own."""
        children = [pid for pid, parent in session_of(process).items() if parent == process.pid]
        assert len(children) == self.size
        return sorted(children, key=lambda pid: (pid < process.pid, pid))[rank]
