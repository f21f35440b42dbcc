"""Real `mpiexec` jobs on this machine. What their ranks check is in `ranks.py`."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fuselet import default_backend, io
from fuselet._cuda.discovery import find_devices

pytest.importorskip("mpi4py")

RANKS = Path(__file__).with_name("ranks.py")
SHARDED = Path(__file__).with_name("sharded.py")
EXAMPLE = Path(__file__).parents[2] / "examples" / "train_gpt.py"
KINDS = ["collectives", "arrays", "data_parallel", "loading", "tensor_parallel", "context_parallel"]
KINDS += ["long_gpt", "vocabulary", "experts", "fp8", "derivatives", "attention_options"]
KINDS += ["control_flow", "copies", "grouped"]
# Shared memory only, and one thread for each rank.
SETTINGS = {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm", "OMP_NUM_THREADS": "1"}
# NCCL refuses two ranks on one GPU, unless it takes them for two machines.
SHARING = "NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1 NCCL_NET=Socket NCCL_SOCKET_IFNAME=lo"
AS_A_MACHINE = "sh", "-c", f'exec env {SHARING} NCCL_HOSTID=rank-$$ "$@"', "rank"


def finished(command, seconds):
    environment = os.environ | SETTINGS | {"MPIEXEC_TIMEOUT": str(seconds)}
    return subprocess.run(
        list(map(str, command)),
        env=environment,
        capture_output=True,
        text=True,
        timeout=seconds + 10,
    )


def mpiexec(count, *words, seconds=280):
    launcher = Path(sys.executable).with_name("mpiexec")
    rank = *AS_A_MACHINE * (len(find_devices()) < count), sys.executable
    return finished(
        [launcher if launcher.exists() else "mpiexec", "-n", count, *rank, *words], seconds
    )


def nproc(count, *words, seconds=280):
    return finished([sys.executable, "-m", "fuselet", "--nproc", count, *words], seconds)


def run(count, folder, scenarios, *options):
    job = mpiexec(count, RANKS, *options, folder, *scenarios)
    assert job.returncode == 0, job.stderr
    assert re.findall(r"passed (\w+)", job.stdout) == scenarios


def test_four_ranks_and_then_two_match_one_process(tmp_path):
    run(4, tmp_path, KINDS)
    run(2, tmp_path, ["resuming", "counting", "uneven_memory", "in_pieces", "lone_mesh", *KINDS])


@pytest.mark.parametrize(
    ("count", "tries", "more"), [(2, 2, ["eager", "mapped", "large_paths"]), (4, 1, [])]
)
def test_a_script_with_shardings_matches_one_process(tmp_path, count, tries, more):
    scenarios = ["transformer", "shards", "operations", "fuzz", *more]
    job = nproc(count, SHARDED, f"--tries={tries}", tmp_path, *scenarios)
    assert job.returncode == 0, job.stderr
    assert re.findall(r"passed (\w+)", job.stdout) == scenarios  # Only rank 0 prints.


@pytest.mark.table
def test_simulated_gpus_run_a_sharded_model(tmp_path):
    job = mpiexec(2, "-m", "fuselet", SHARDED, "--simulate", tmp_path, "large_paths")
    assert job.returncode == 0, job.stderr


@pytest.mark.parametrize(
    "fault", ["printing_alone", pytest.param("saving_alone", marks=pytest.mark.table)]
)
def test_a_collective_that_one_rank_reaches_alone_is_named(tmp_path, fault):
    job, lines = nproc(2, SHARDED, tmp_path, fault, seconds=50), SHARDED.read_text().splitlines()
    named = re.search(r"rank 0 of 2 .*? at sharded.py:(\d+).*together. Do that outside", job.stderr)
    assert job.returncode and named, job.stderr
    assert lines[int(named[1]) - 1].endswith("# Alone.")


def test_a_silent_rank_still_shows_the_error_that_ends_the_job(tmp_path):
    job = nproc(2, SHARDED, tmp_path, "crashing", seconds=30)
    assert job.returncode and "KeyError: 'on rank 1'" in job.stderr


def test_all_ranks_print_on_request(tmp_path):
    # One write for each rank, since unbuffered pieces would interleave.
    (script := tmp_path / "ranks.py").write_text(
        "import jax, sys; sys.stdout.write(f'{jax.process_index()} {sys.argv[1:]}')"
    )
    job = nproc(2, "--all-print", script, "--nproc", "-m")
    assert all(f"{rank} ['--nproc', '-m']" in job.stdout for rank in range(2)), job.stderr


def test_nccl_steps_run_between_graphs(tmp_path):
    scenarios = ["collectives", "counting", "uneven_memory", "control_flow", "capturing_alone"]
    run(2, tmp_path, scenarios, "--simulate")


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def test_gpu_ranks_meet_at_an_address(tmp_path):
    simulate = [] if default_backend() == "gpu" and find_devices() else ["--simulate"]
    run(2, tmp_path, ["uneven_memory"], f"--at={free_address()}", *simulate)


@pytest.mark.parametrize("link", ["MPI", "TCP"])
def test_a_rank_that_exits_before_the_first_collective_is_noticed(tmp_path, link):
    options = [f"--at={free_address()}"] if link == "TCP" else []
    job = mpiexec(2, RANKS, "--simulate", *options, tmp_path, "exiting_first", seconds=50)
    assert "waiting for rank 1, which has exited" in job.stderr, job.stderr + job.stdout


@pytest.mark.table
def test_simulated_gpus_match_one_process(tmp_path):
    scenarios = ["collectives", "arrays", "data_parallel", "tensor_parallel", "experts"]
    run(4, tmp_path, scenarios, "--simulate")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raising", "rank 1 of 2 raised ZeroDivisionError"),
        ("dying", r"rank 1 of 2 is PID (\d+) .*PID \1 RUNNING AT"),
        pytest.param("exiting", "waiting for rank 1, which has exited", marks=pytest.mark.table),
        ("stalling", "waited 2 s for rank 1"),
    ],
)
def test_a_fault_ends_the_job_and_names_its_rank(tmp_path, fault, message):
    job = mpiexec(2, RANKS, tmp_path, fault, seconds=50)
    assert job.returncode != 0
    assert re.search(message, job.stderr + job.stdout, re.DOTALL), job.stderr + job.stdout
    np.testing.assert_array_equal(io.load(tmp_path / "last.npz")["rows"], np.ones(4))


def test_a_job_over_nccl_does_not_wait_out_its_timeout_for_a_rank_that_exited(tmp_path):
    job = mpiexec(2, RANKS, "--simulate", tmp_path, "exiting", seconds=50)
    assert "waiting for rank 1, which has exited" in job.stderr, job.stderr + job.stdout


def test_a_rank_that_exits_before_it_joins_does_not_leave_the_others_waiting_for_ever():
    script = """
import os
from fuselet import parallel
from fuselet._core.launch import find_launch
if find_launch(os.environ).rank == 0:
    parallel.initialize(timeout=1)
"""
    job = mpiexec(2, "-c", script, seconds=30)
    assert re.search(r"Timeout \(0:00:01\).* in initialize", job.stderr, re.DOTALL), job.stdout


def test_the_example_learns_the_same_on_two_ranks(tmp_path):
    def held_out_loss(count):
        options = "--model", "small", "--steps", 10, "--sample", 4, "--text", RANKS
        job = mpiexec(count, EXAMPLE, *options, "--checkpoint", tmp_path / f"{count}.npz")
        assert job.returncode == 0, job.stderr
        (loss,) = re.findall(r"Held-out loss: (\d+\.\d+)", job.stdout)
        return float(loss)

    assert held_out_loss(2) == pytest.approx(held_out_loss(1), abs=5e-3)
