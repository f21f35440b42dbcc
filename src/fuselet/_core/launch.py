"""This process's rank and job size, from the environment variables that its launcher set."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

# Each launcher's variables for the rank, the number of ranks, and the rank on this machine.
_LAUNCHERS = (
    ("torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK"),
    ("mpiexec", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("mpiexec", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK"),
    ("mpiexec", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
)
OWN_ADDRESS = "FUSELET_COORDINATOR"  # `python -m fuselet --nproc` sets it, and torchrun's names.
_FIRST_PORT, _PORTS = 20000, 10000  # Below the ports that Linux hands out by itself.
# Slurm's job ids and step ids are both consecutive. This prime stride keeps their ports apart.
_PORTS_PER_STEP = 617


class Launch(NamedTuple):
    launcher: str | None = None
    rank: int = 0
    size: int = 1
    local_rank: int | None = None
    address: str | None = None  # Where rank 0 will listen, if the ranks meet without MPI.


def _first_host(nodes: str) -> str:
    """The first of Slurm's hosts, which are written like `gpu[03-05,09],cpu1`."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).split(",")[0]


def _address(launcher: str, environment: Mapping[str, str]) -> str | None:
    if launcher == "torchrun" and OWN_ADDRESS in environment:
        return environment[OWN_ADDRESS]
    if launcher == "torchrun" and {"MASTER_ADDR", "MASTER_PORT"} <= environment.keys():
        host = environment["MASTER_ADDR"].strip("[]")
        # torchrun's store uses MASTER_PORT itself, and other jobs take the ports next to it.
        port = int(environment["MASTER_PORT"])
        port += _PORTS if port < _FIRST_PORT else -_PORTS
    elif launcher == "srun":
        host = _first_host(environment["SLURM_STEP_NODELIST"])
        number, step = int(environment["SLURM_JOB_ID"]), int(environment.get("SLURM_STEP_ID", 0))
        port = _FIRST_PORT + (number + _PORTS_PER_STEP * step) % _PORTS
    else:
        return None
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _launches(environment: Mapping[str, str]) -> Iterator[Launch]:
    for launcher, *names in _LAUNCHERS:
        rank, size, local = (environment.get(name) for name in names)
        if rank and size:
            address = _address(launcher, environment)
            yield Launch(launcher, int(rank), int(size), int(local) if local else None, address)


def find_launch(environment: Mapping[str, str]) -> Launch:
    """The rank and size that the innermost launcher gave.

    A rank and a size without a local rank were often set by something else, such as a cluster's
    operator or Slurm's support for MPI. They count only if no other launcher started several ranks.
    """
    first, *others = [*_launches(environment), Launch()]
    if first.local_rank is not None:
        return first
    return next((x for x in others if x.local_rank is not None and x.size > 1), first)
