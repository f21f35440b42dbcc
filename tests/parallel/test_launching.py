"""How a process finds its place in a job, and how ranks without MPI keep in touch."""

import atexit
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fuselet as fl
from fuselet import lax, parallel
from fuselet._api import devices
from fuselet._core import job
from fuselet._core.launch import Launch, find_launch
from fuselet._cpu import linked
from fuselet._cpu.sockets import SocketJob
from fuselet._cuda.libraries import nccl
from fuselet.parallel._processes import run_job

SLURM = {"SLURM_PROCID": "5", "SLURM_STEP_NUM_TASKS": "8", "SLURM_LOCALID": "1"}
SLURM |= {"SLURM_JOB_ID": "70123", "SLURM_STEP_NODELIST": "gpu[03-04,09],cpu1"}
BARE = {"RANK": "3", "WORLD_SIZE": "4"}
TORCHRUN = BARE | {"LOCAL_RANK": "1", "MASTER_ADDR": "localhost", "MASTER_PORT": "29500"}
MPICH = {"PMI_RANK": "1", "PMI_SIZE": "2", "MPI_LOCALRANKID": "0"}


@pytest.mark.parametrize(
    ("environment", "launch"),
    [
        ({"SLURM_PROCID": "0", "RANK": "1"}, Launch()),
        (SLURM, ("srun", 5, 8, 1, "gpu03:20123")),
        (SLURM | TORCHRUN, ("torchrun", 3, 4, 1, "localhost:19500")),
        (SLURM | MPICH, ("mpiexec", 1, 2, 0, None)),
        (SLURM | {"PMI_RANK": "5", "PMI_SIZE": "8"}, ("srun", 5, 8, 1, "gpu03:20123")),
        (BARE, ("torchrun", 3, 4, None, None)),
        (BARE | MPICH, ("mpiexec", 1, 2, 0, None)),
        (BARE | SLURM | {"SLURM_STEP_NUM_TASKS": "1"}, ("torchrun", 3, 4, None, None)),
        (TORCHRUN | {"MASTER_ADDR": "::1"}, ("torchrun", 3, 4, 1, "[::1]:19500")),
        (TORCHRUN | {"MASTER_ADDR": "[::1]"}, ("torchrun", 3, 4, 1, "[::1]:19500")),
    ],
)
def test_launchers_are_recognised(environment, launch):
    assert find_launch(environment) == launch


def test_the_steps_of_neighbouring_slurm_jobs_have_their_own_ports():
    steps = [(str(number), str(step)) for number in range(70_000, 70_050) for step in range(32)]
    found = {find_launch(SLURM | {"SLURM_JOB_ID": n, "SLURM_STEP_ID": s}).address for n, s in steps}
    assert len(found) == len(steps)


def test_torchrun_jobs_on_neighbouring_ports_do_not_collide():
    masters = {str(port) for port in (*range(29400, 29600), *range(12340, 12360))}
    found = {find_launch(TORCHRUN | {"MASTER_PORT": x}).address.split(":")[1] for x in masters}
    assert len(found) == len(masters) and found.isdisjoint(masters)


@pytest.fixture(params=[BARE, MPICH, SLURM], ids=["bare", "mpiexec", "srun"])
def launched(request, monkeypatch):
    monkeypatch.setattr(job, "current", job.Job())
    for name, value in request.param.items():
        monkeypatch.setenv(name, value)


def test_a_rank_that_has_not_joined_cannot_use_a_mesh_unless_it_means_to_be_alone(launched):
    step, x = parallel.data_parallel(lambda x: lax.pmean(x.sum(), "data")), np.ones(4)
    rows = fl.NamedSharding(fl.make_mesh([1], ["data"]), fl.P("data"))
    for call in lambda: step(x), lambda: fl.device_put(x, rows):
        with pytest.raises(RuntimeError, match=r"rank \d of \d.*parallel.initialize\(\) first"):
            call()
    assert fl.jit(lambda x: x.sum())(x) == 4
    assert not fl.distributed.is_initialized()
    fl.distributed.initialize(num_processes=1, process_id=0)
    assert fl.distributed.is_initialized()
    assert step(x) == 4


@pytest.mark.parametrize("launched", [BARE], indirect=True)
@pytest.mark.parametrize("backend", ["cpu", None])
def test_a_rank_and_a_size_alone_do_not_make_separate_runs(launched, backend, monkeypatch):
    monkeypatch.setattr("fuselet._core.config.update", lambda **changes: None)
    with fl.default_device(backend), pytest.raises(RuntimeError, match="cannot find the others"):
        parallel.initialize()


@pytest.mark.parametrize("launched", [MPICH], indirect=True)
def test_a_missing_library_names_the_extra_to_install(launched, monkeypatch):
    for module in "fuselet._cpu.mpi", "nccl.bindings":
        monkeypatch.setitem(sys.modules, module, None)
    with fl.default_device("cpu"), pytest.raises(ImportError, match=r"pip install '\.\[mpi\]'"):
        parallel.initialize()
    with pytest.raises(ImportError, match=r"pip install '\.\[nccl\]'"):
        nccl.bindings()


@pytest.fixture
def join(monkeypatch):
    """A function that makes a rank of a job of three in this process."""
    monkeypatch.setattr(atexit, "register", lambda function: None)
    monkeypatch.setattr(linked, "_GRACE_SECONDS", 0.3)
    ports = {}

    def join(rank, host="127.0.0.1", timeout=60):
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        if host not in ports:
            try:
                with socket.create_server((host.strip("[]"), 0), family=family) as probe:
                    ports[host] = probe.getsockname()[1]
            except OSError:
                pytest.skip(f"{host} is not available")
        return SocketJob(rank, 3, timeout, f"{host}:{ports[host]}")

    join.ports = ports
    return join


def complaint_while_waiting(rank):
    with rank.waiting():
        for _ in range(500):
            if complaint := rank.complaint():
                return complaint
            time.sleep(0.01)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::1]"])
def test_ranks_that_start_in_any_order_get_rank_0s_name(join, host):
    ranks = [join(rank, host) for rank in (2, 0, 1)]
    with ThreadPoolExecutor(3) as pool:
        names = pool.map(lambda rank: rank.share(bytes([rank.rank + 200]) * 128), ranks)
    assert set(names) == {bytes([200]) * 128}


def test_a_taken_port_is_an_error_and_a_stray_connection_is_not(join):
    first = join(0)
    with pytest.raises(RuntimeError, match="cannot listen at 127.0.0.1.*coordinator_address"):
        join(0)
    with socket.create_connection(("127.0.0.1", join.ports["127.0.0.1"])) as stray:
        stray.sendall(b"GET /health HTTP/1.0\n\n")
    others = join(1), join(2)
    assert [rank.share(bytes([rank.rank])) for rank in (first, *others)] == [b"\0"] * 3


def test_rank_0_names_the_lines_of_ranks_that_are_out_of_step(join, monkeypatch):
    first, *others = [join(rank) for rank in range(3)]
    monkeypatch.setattr(first, "fail", sys.exit)
    for rank in *others, first:
        rank.agree(7)
    for checksum, rank in enumerate(others, 7):
        rank.agree(checksum)
    with pytest.raises(SystemExit, match=r"rank 2 is at another at test_launching.py:\d+"):
        first.agree(7)


def test_an_address_needs_a_port():
    with pytest.raises(ValueError, match="host:port"):
        SocketJob(1, 2, 60, "localhost")


def test_a_rank_that_exits_or_is_killed_is_noticed(join):
    ranks = [join(rank) for rank in range(3)]
    ranks[2]._leave()
    assert complaint_while_waiting(ranks[0]) == "is waiting for rank 2, which has exited"
    ranks[0]._linked.wait()
    ranks[0]._links[1].shutdown(socket.SHUT_RDWR)
    assert complaint_while_waiting(ranks[1]) == "is waiting for rank 0, which has exited"


def test_a_rank_that_never_comes_is_named(join):
    first, second = join(0, timeout=0.2), join(1)
    second._linked.wait()
    with ThreadPoolExecutor(1) as pool, second.waiting():
        complaint = pool.submit(complaint_while_waiting, first)
        while not complaint.done():
            assert second.complaint() is None
            time.sleep(0.005)
    assert complaint.result() == "waited 0.2 s for rank 2"


@pytest.mark.parametrize(("ending", "status"), [("exit(3)", 3), ("os.kill(os.getpid(), 9)", 137)])
def test_nproc_gives_each_gpu_a_rank_and_ends_all_when_one_fails(
    monkeypatch, capfd, ending, status
):
    monkeypatch.setattr(devices, "default_backend", lambda: "gpu")
    monkeypatch.setattr(devices, "gpus", lambda: [0, 1])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    script = f"""
import os, time
if os.environ["LOCAL_RANK"] == "1":
    print(*map(os.getenv, ["RANK", "WORLD_SIZE", "FUSELET_COORDINATOR"]), flush=True)
    {ending}
time.sleep(600)
"""
    assert run_job(2, [sys.executable, "-c", script]) == status
    printed, errors = capfd.readouterr()
    assert printed.startswith("1 2 127.0.0.1:") and "rank 1 of 2" in errors
