"""The simulator catches planted bugs, and its primitives behave as the hardware's do."""

import numpy as np
import pytest

from fuselet._compiler.plan import Buffer, Clear, Copy, Launch, Pointer, Scalar, Struct
from fuselet._core import dtypes
from fuselet._core.types import Type
from fuselet._cuda.launch import named_kernel
from fuselet._cuda.libraries.errors import CompilationError
from simulator import SimulationError, run_steps

X = np.arange(100, dtype=np.float32)


def run(body, threads=64, blocks=1, cluster=1, shared_bytes=0, **order):
    """What a kernel leaves in `y`, which is as long as `x`. Its thread is `t`."""
    head = 'extern "C" __global__ void KERNEL(const f32* x, f32* y) { int t = threadIdx.x;'
    x, y = (Buffer(Type(X.shape, dtypes.float32)) for _ in "xy")
    kernel = named_kernel("planted", f"{head} {body} }}")
    step = Launch(kernel, (blocks, 1, 1), threads, (Pointer(x), Pointer(y)), shared_bytes, cluster)
    return run_steps([step], {x: X}, **order)[y]


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("y[100] = 1;", "wrote out of bounds"),
        ("y[-1] = 1;", "wrote out of bounds"),
        ("y[t] = x[128];", "thread 0: access out of bounds"),
        ("dynamic_shared<f32>()[t + 1] = 1;", "out of bounds in shared memory"),
        ("store(y, load<4>(x + t));", "thread 1: misaligned"),
        ("store(y + 1, load<2>(x));", "misaligned"),
        ("if (t < 16) __syncthreads(); else shuffle_xor(t, 1);", "deadlock"),
        ('sim::wait_until([&] { return *y == 1; }, "a flag");', "deadlock .* a flag"),
        ("y[t] = int(x[1]) / t;", "division by zero"),
    ],
)
def test_a_fault_is_an_exception_and_the_next_launch_runs(body, complaint):
    with pytest.raises(SimulationError, match=complaint):
        run(body, shared_bytes=256)
    assert run("y[t] = x[t];", threads=100).tolist() == X.tolist()


@pytest.mark.parametrize("shape", [{"threads": 1025}, {"blocks": 0}, {"shared_bytes": 2**18}])
def test_a_launch_beyond_the_limits_is_refused(shape):
    with pytest.raises(SimulationError, match=r"cannot be launched|no block can have"):
        run("y[t] = x[t];", **shape)


def test_a_kernel_that_does_not_compile_is_reported():
    with pytest.raises(CompilationError, match="missing"):
        run("y[t] = missing;")


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("barrier", ["__syncthreads();", "__syncwarp();", ""])
def test_only_a_block_barrier_makes_an_exchange_between_warps_right(barrier, reverse):
    body = f"__shared__ f32 s[64]; s[t] = x[t]; {barrier} y[t] = s[63 - t];"
    right = np.array_equal(run(body, reverse_threads=reverse)[:64], X[63::-1])
    assert right == (barrier == "__syncthreads();")


def test_each_order_lets_another_writer_win():
    body = "y[0] = t; y[1] = blockIdx.x;"
    assert run(body, blocks=3)[:2].tolist() == [63, 2]
    assert run(body, blocks=3, reverse_threads=True)[:2].tolist() == [0, 2]
    assert run(body, blocks=3, reverse_blocks=True)[:2].tolist() == [63, 0]


def test_fresh_memory_is_nan_in_every_block():
    body = "__shared__ f32 s; f32* d = dynamic_shared<f32>(); y[0] = s; y[1] = *d; s = *d = 1;"
    assert np.isnan(run(body, threads=1, blocks=2, shared_bytes=4)).all()


def test_an_asynchronous_copy_lands_only_when_it_is_waited_for():
    y = run(
        """f32* s = dynamic_shared<f32>();
        copy_async16(s, x + 4); commit_copies(); copy_async16(s + 4, x + 8); commit_copies();
        wait_copies<1>(); y[0] = s[0]; y[1] = s[4]; wait_copies<0>(); y[2] = s[4];""",
        threads=1,
        shared_bytes=32,
    )
    np.testing.assert_array_equal(y[:3], [4, np.nan, 8])


def test_threads_that_have_returned_are_not_waited_for():
    y = run("if (t >= 40) return; __syncthreads(); y[t] = shuffle_xor(x[t], 8);")
    np.testing.assert_array_equal(y[:40], [*X[np.arange(32) ^ 8], *[np.nan] * 8])


@pytest.mark.parametrize("reverse", [False, True])
def test_warpgroups_named_barriers_and_clusters(reverse):
    body = """f32* s = dynamic_shared<f32>();
        if (t < 128) {
          f32 last = sim::gather<sim::WARPGROUP>(f32(t + blockIdx.x))[127];
          if (t == 0) s[0] = last;
          sim::named_barrier(1, 256, false);
        } else {
          sim::named_barrier(1, 256, true);
          if (t == 255) s[1] = s[0];
        }
        sim::sync_cluster();
        y[blockIdx.x] = *(f32*)sim::in_block(s + 1, 1 - sim::cluster_rank());"""
    y = run(body, threads=256, blocks=4, cluster=2, shared_bytes=8, reverse_threads=reverse)
    assert y[:4].tolist() == [128, 127, 130, 129]


def test_structs_copies_and_clears():
    source = """struct Job { int count; f32* values; f32 factor; };
    extern "C" __global__ void KERNEL(const __grid_constant__ Job job) {
      if (threadIdx.x < job.count) job.values[threadIdx.x] *= job.factor;
    }"""
    x, y = (Buffer(Type((4,), dtypes.float32)) for _ in "xy")
    job = Struct((Scalar("i", 3), Pointer(y), Scalar("f", 2.0)))
    scale = Launch(named_kernel("scale", source), (1, 1, 1), 32, (job,))
    steps = [Copy(Pointer(y), Pointer(x), 16), Clear(Pointer(y, 4), 4), scale]
    assert run_steps(steps, {x: [1, 2, 3, 4]})[y].tolist() == [2, 0, 6, 4]
