"""Joining a job: choosing this rank's GPU, and finding the other ranks."""

from __future__ import annotations

import atexit
import faulthandler
import os
import platform
import sys
from collections.abc import Sequence
from types import TracebackType
from typing import Any

from fuselet._api import devices
from fuselet._core import config, job
from fuselet._core.device import default_device
from fuselet._core.launch import Launch, find_launch
from fuselet._core.source import located
from fuselet.parallel._copies import Copies

_STDERR = 2


def _over_mpi(launch: Launch, timeout: float) -> job.Job:
    # Starting MPI waits for every rank, and holds the GIL. This timer runs without it.
    faulthandler.dump_traceback_later(timeout, exit=True, file=_STDERR)
    try:
        from fuselet._cpu.mpi import MpiJob
    except (ImportError, RuntimeError) as error:
        advice = "In a clone of fuselet, run: pip install '.[mpi]'"
        raise ImportError(f"{launch.launcher} needs MPI. {advice}") from error
    finally:
        faulthandler.cancel_dump_traceback_later()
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
    job, and so does one that has waited `timeout` seconds for the others. With `num_processes=1`
    and `process_id=0`, a process stays alone whatever launched it.
    """
    join(coordinator_address, num_processes, process_id, timeout)


def join(
    coordinator_address: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    timeout: float = 600.0,
    gpu_numbers: Sequence[int] | None = None,
    is_for_script: bool = False,
) -> None:
    if job.current.was_joined_for_script:
        job.current.timeout = timeout
        return
    launch = find_launch(os.environ)
    if gpu_numbers is not None:
        if len(gpu_numbers) != 1:
            problem = f"each rank has one device, not {list(gpu_numbers)}."
            raise ValueError(located(f"{problem} Start a process for each GPU."))
        launch = launch._replace(local_rank=gpu_numbers[0])
    if job.current.size > 1:
        raise RuntimeError(located("parallel.initialize() may be called only once."))
    rank = launch.rank if process_id is None else process_id
    size = launch.size if num_processes is None else num_processes
    if not (0 <= rank < size and timeout > 0):
        found = f"rank {rank} of {size} with a timeout of {timeout}"
        raise ValueError(located(f"ranks count from 0, and timeouts are positive, unlike {found}."))
    if size == 1:
        job.current.joined = True
        return
    launch = launch._replace(rank=rank, size=size, address=coordinator_address or launch.address)
    on_gpu = devices.default_backend() == "gpu"
    if on_gpu:
        gpus, local_rank = devices.gpus(), rank if launch.local_rank is None else launch.local_rank
        config.update(default_device=gpus[local_rank % len(gpus)])
    if on_gpu and launch.address:
        from fuselet._cpu.sockets import SocketJob

        members: job.Job = SocketJob(rank, size, timeout, launch.address)
    elif launch.launcher in ("mpiexec", "srun"):
        members = _over_mpi(launch, timeout)
    else:
        advice = "Set MASTER_ADDR and MASTER_PORT, or pass a coordinator_address."
        advice = advice if on_gpu else "Ranks on CPUs need mpiexec or srun."
        raise RuntimeError(located(f"rank {rank} of {size} cannot find the others. {advice}"))
    if not is_for_script:  # A launcher names a rank that was killed only by its process.
        line = f"fuselet: rank {rank} of {size} is PID {os.getpid()} on {platform.node()}.\n"
        sys.stderr.write(line)
    members.joined, members.was_joined_for_script, members.copies = True, is_for_script, Copies()
    members.device = default_device()
    members.device.id = members.device.process_index = rank
    job.current = members
    _end_job_on_errors(members)
    members.watch()
    if on_gpu:
        from fuselet._cuda.libraries import nccl

        gpu: Any = default_device()
        gpu.driver.adopt()  # Calls are fastest on the GPU that is current.
        members.nccl = nccl.Nccl(members, nccl.bindings())
        atexit.register(gpu._synchronize)  # Others may need what is still queued.
