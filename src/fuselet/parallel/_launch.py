"""Joining a job: finding this process's rank and GPU in what its launcher left, and the others."""

from __future__ import annotations

import atexit
import os
import platform
import re
import sys
from collections.abc import Mapping
from types import TracebackType
from typing import NamedTuple

from fuselet._api import devices
from fuselet._core import config, job
from fuselet._core.device import default_device
from fuselet._core.source import located

# Each launcher's variables for the rank, the number of ranks, and the rank on this machine.
_LAUNCHERS = (
    ("torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK"),
    ("mpiexec", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("mpiexec", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
)
_FIRST_PORT, _PORTS = 20000, 10000  # Below the ports that Linux hands out by itself.


class Launch(NamedTuple):
    launcher: str | None = None
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    address: str | None = None  # Where rank 0 will listen, if the ranks meet without MPI.


def _first_host(nodes: str) -> str:
    """The first of Slurm's hosts, which are written like `gpu[03-05,09],cpu1`."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).split(",")[0]


def find_launch(environment: Mapping[str, str]) -> Launch:
    """This process's place in a job, from the first launcher whose variables are all set."""
    for launcher, *names in _LAUNCHERS:
        if all(name in environment for name in names):
            address = None
            if launcher == "torchrun" and {"MASTER_ADDR", "MASTER_PORT"} <= environment.keys():
                # Its own store has the port that it names.
                address = f"{environment['MASTER_ADDR']}:{int(environment['MASTER_PORT']) + 1}"
            elif launcher == "srun":
                port = _FIRST_PORT + int(environment["SLURM_JOB_ID"]) % _PORTS
                address = f"{_first_host(environment['SLURM_STEP_NODELIST'])}:{port}"
            rank, size, local_rank = (int(environment[name]) for name in names)
            return Launch(launcher, rank, size, local_rank, address)
    return Launch()


def _over_mpi(launch: Launch, timeout: float) -> job.Job:
    try:
        from fuselet._cpu.mpi import MpiJob
    except (ImportError, RuntimeError) as error:
        raise ImportError(f"{launch.launcher} needs MPI: pip install 'fuselet[mpi]'") from error
    members = MpiJob(timeout)
    if members.size != launch.size:
        problem = f"{launch.launcher} started {launch.size} ranks, but MPI sees {members.size}."
        raise RuntimeError(f"{problem} Use the launcher of the MPI library that mpi4py loads.")
    return members


def _end_job_on_errors(members: job.Job) -> None:
    report = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        report(kind, error, trace)
        members.fail(f"raised {kind.__name__}")

    sys.excepthook = hook


def initialize(
    coordinator_address: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    *,
    timeout: float = 600.0,
) -> None:
    """Join the job that `mpiexec`, `srun` or `torchrun` started. Without one, this does nothing.

    Call it before making arrays: it makes this rank's GPU the default device. To start GPU ranks
    by hand, give rank 0's "host:port", their number and this one's. A rank that raises ends the
    job at once, and so does one that has waited `timeout` seconds for the others.
    """
    launch = find_launch(os.environ)
    if job.current.size > 1:
        raise RuntimeError(located("parallel.initialize() may be called only once."))
    rank = launch.rank if process_id is None else process_id
    size = launch.size if num_processes is None else num_processes
    if not (0 <= rank < size and timeout > 0):
        found = f"rank {rank} of {size} with a timeout of {timeout}"
        raise ValueError(located(f"ranks count from 0, and timeouts are positive, unlike {found}."))
    if size == 1:
        return
    launch = launch._replace(rank=rank, size=size, address=coordinator_address or launch.address)
    on_gpu = devices.default_backend() == "gpu"
    if on_gpu:
        gpus, local_rank = devices.gpus(), launch.local_rank if launch.launcher else rank
        config.update(default_device=gpus[local_rank % len(gpus)])
    if on_gpu and launch.address:
        os.environ["NCCL_COMM_ID"] = launch.address  # Then all ranks come by the same id.
        members = job.Job(rank, size, timeout)
    elif launch.launcher in ("mpiexec", "srun"):
        members = _over_mpi(launch, timeout)
    else:
        advice = "Ranks on CPUs need mpiexec or srun, and those on GPUs a coordinator_address."
        raise RuntimeError(located(f"rank {rank} of {size} cannot find the others. {advice}"))
    # A launcher names a rank that was killed only by its process.
    sys.stderr.write(f"fuselet: rank {rank} of {size} is PID {os.getpid()} on {platform.node()}.\n")
    job.current = members
    _end_job_on_errors(members)
    members.watch()
    if on_gpu:
        from fuselet._cuda import nccl

        members.nccl = nccl.Nccl(members, nccl.bindings())
        atexit.register(default_device()._synchronize)  # Others may need what is still queued.
