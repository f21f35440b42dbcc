"""`python -m fuselet --nproc`: starting a job's ranks on this machine, and ending them together."""

from __future__ import annotations

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

from fuselet._api import devices
from fuselet._core import job
from fuselet._core.launch import OWN_ADDRESS
from fuselet.parallel._launch import join

_POLL_SECONDS = 0.05
_PARTING_SECONDS = 5.0  # How long a rank has to end, once it is told to.
# NCCL refuses two ranks on one GPU, unless it takes them for two machines.
_SHARING = {"P2P_DISABLE": "1", "SHM_DISABLE": "1", "NET": "Socket", "SOCKET_IFNAME": "lo"}


def run_job(count: int, command: Sequence[str]) -> int:
    """Run a command as each of `count` ranks. Gives the job's exit status."""
    threads = max(len(os.sched_getaffinity(0)) // count, 1) if sys.platform == "linux" else 1
    environment = {"OMP_NUM_THREADS": str(threads)} | os.environ
    if devices.default_backend() != "gpu":
        launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which(
            "mpiexec"
        )
        if launcher is None:
            sys.exit(
                "fuselet: ranks on CPUs need MPI. In a clone of fuselet, run: pip install '.[mpi]'"
            )
        os.execve(launcher, [launcher, "-n", str(count), *command], environment)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        environment[OWN_ADDRESS] = f"127.0.0.1:{probe.getsockname()[1]}"
    if is_shared := count > len(devices.gpus()):
        print(f"fuselet: {count} ranks share the GPUs, which is slow.", file=sys.stderr)
        environment |= {f"NCCL_{name}": value for name, value in _SHARING.items()}
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    ranks: list[subprocess.Popen[bytes]] = []
    try:
        for rank in range(count):
            own = {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(count)}
            own |= {"NCCL_HOSTID": f"rank-{rank}"} if is_shared else {}
            stdin = subprocess.DEVNULL if rank else None
            ranks.append(subprocess.Popen(command, stdin=stdin, env=environment | own))
        return _wait(ranks)
    finally:
        _end(ranks)


def _wait(ranks: Sequence[subprocess.Popen[bytes]]) -> int:
    while True:
        codes = [process.poll() for process in ranks]
        for rank, code in enumerate(codes):
            if code:
                how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
                print(f"fuselet: rank {rank} of {len(ranks)} {how}.", file=sys.stderr)
                return code if code > 0 else 128 - code
        if None not in codes:
            return 0
        time.sleep(_POLL_SECONDS)


def _end(ranks: Sequence[subprocess.Popen[bytes]]) -> None:
    for process in ranks:
        process.terminate()
    deadline = time.monotonic() + _PARTING_SECONDS
    for process in ranks:
        try:
            process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            process.kill()


@contextmanager
def as_rank(prints: bool) -> Iterator[None]:
    """Join the job, and run a block. Unless all ranks print, the others show only what ends it."""
    join(is_for_script=True)
    if prints or job.current.rank == 0:
        yield
        return
    nowhere = Path(os.devnull).open("w")  # noqa: SIM115 (a logger may keep it until the exit)
    with redirect_stdout(nowhere), redirect_stderr(nowhere):
        yield
