"""Each kind of step, launched directly on the first call and through a graph on later ones."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from fuselet._compiler.plan import (
    Clear,
    Collective,
    Copy,
    Host,
    Launch,
    Pointer,
    Scalar,
    Struct,
    SwitchStep,
    TensorMap,
    WhileStep,
)
from fuselet._core.array import from_numpy, to_numpy
from fuselet._cuda.launch import named_kernel
from fuselet._cuda.libraries import nccl
from hand_plans import assert_full, buffer, combine, count_down, full, plan, sums

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def check(device, built, arguments, *expected, graph=True):
    """Run a plan until it has been replayed, checking each time."""
    run, hits = device.load(built), device.graph_stats()["hits"]
    for _ in range(4):
        for result, value in zip(run(arguments), expected, strict=True):
            assert_full(result, value)
        del result
    assert (device.graph_stats()["hits"] > hits) == graph


@pytest.mark.parametrize("count", [1, 3, 4, 300])
def test_launches(device, count):
    x, y, out = buffer(100), buffer(100), buffer(100)
    built = plan([x, y], [out], sums(out, x, y, count))
    check(device, built, [full(device, 1), full(device, 2)], 1 + 2 * count, graph=count > 3)


@pytest.mark.parametrize("count", [1, 4])
def test_constants_and_shared_outputs(device, count):
    x, host, resident, out = (buffer(100) for _ in range(4))
    constants = {host: np.broadcast_to(np.float32(2), 100), resident: full(device, 5)}
    built = plan([x], [out, x, resident, out], sums(out, x, host, count), constants)
    total = 1 + 2 * count
    check(device, built, [full(device, 1)], total, 1, 5, total, graph=count > 3)


def test_copy_and_clear(device):
    x, out = buffer(8), buffer(8)
    steps = [Copy(Pointer(out, 4 * at), Pointer(x, 28 - 4 * at), 4) for at in range(8)]
    run = device.load(plan([x], [out], [*steps, Clear(Pointer(out, 8), 8)]))
    given = from_numpy(np.arange(8, dtype=np.float32), device)
    for _ in range(3):
        assert to_numpy(run([given])[0]).tolist() == [7, 6, 0, 0, 3, 2, 1, 0]


def test_empty_buffers(device):
    x, out = buffer(0, 3), buffer(0, 3)
    steps = [*sums(out, x, x), Copy(Pointer(out), Pointer(x), 0), Clear(Pointer(out), 0)]
    check(device, plan([x], [out], steps), [full(device, 1, (0, 3))], 0)
    check(device, plan([], [out], []), [], 0, graph=False)


def test_structs_are_laid_out_as_in_c(device):
    kernel = named_kernel(
        "unpack",
        """
struct Inner { f64 d; i32 i; };
struct Outer { f32 f; Inner inner; u32 u; f64* out; };
extern "C" __global__ void KERNEL(i32 first, Outer outer, i64 last) {
  f64 all[] = {f64(first), outer.f, outer.inner.d, f64(outer.inner.i), f64(outer.u), f64(last)};
  for (int at = 0; at < 6; ++at) outer.out[at] = all[at];
}""",
    )
    out = buffer(6, dtype=np.float64)
    inner = Struct((Scalar("d", 0.1), Scalar("i", -4)))
    outer = Struct((Scalar("f", 2.5), inner, Scalar("I", 2**31), Pointer(out)))
    step = Launch(kernel, (1, 1, 1), 1, (Scalar("i", 1), outer, Scalar("q", -(2**40))))
    (result,) = device.load(plan([], [out], [step]))([])
    assert to_numpy(result).tolist() == [1, 2.5, 0.1, -4, 2**31, -(2**40)]


def test_large_dynamic_shared_memory(device):
    kernel = named_kernel(
        "far",
        """
extern "C" __global__ void KERNEL(f32* out) {
  f32* last = dynamic_shared<f32>() + 20000 - 32;
  last[threadIdx.x] = 3;
  __syncthreads();
  out[threadIdx.x] = last[31 - threadIdx.x];
}""",
    )
    out = buffer(32)
    step = Launch(kernel, (1, 1, 1), 32, (Pointer(out),), shared_bytes=80000)
    check(device, plan([], [out], [step] * 4), [], 3)


def test_clusters(device):
    if device.target.capability < (9, 0):
        pytest.skip("clusters need sm_90")
    x, out = buffer(256), buffer(256)
    step = combine(out, x, x, cluster=2, dependent_launch=True)
    check(device, plan([x], [out], [step] * 4), [full(device, 2, 256)], 4)


@pytest.mark.parametrize("count", [1, 4])
def test_tensor_maps(device, count):
    if not device.target.is_hopper:
        pytest.skip("the copy engine's headers are for Hopper")
    kernel = named_kernel(
        "store_box",
        """
struct Maps { i32 value; TensorMap out; };
extern "C" __global__ void KERNEL(const __grid_constant__ Maps maps) {
  f32* box = dynamic_shared<f32>();
  for (int at = 0; at < 8 * 32; ++at) box[at] = maps.value;
  fence_async_shared();
  tma_store(box, maps.out, 0, 8 * blockIdx.x);
  tma_commit();
  tma_wait_until_written();
}""",
        ("hardware/tma.cuh",),
    )
    out = buffer(12, 32)
    layout = TensorMap(
        Pointer(out), out.type.dtype, (32, 12, 1, 1), (128, 1536, 1536), (32, 8, 1, 1)
    )
    step = Launch(kernel, (2, 1, 1), 1, (Struct((Scalar("i", 7), layout)),), shared_bytes=1024)
    check(device, plan([], [out], [step] * count), [], 7, graph=count > 3)


def test_streams(device):
    x, left, right, late, out = (buffer(4096) for _ in range(5))
    steps = [
        combine(left, x, x, stream=1),
        combine(right, x, x, a=2),
        combine(late, left, right, stream=2, after=(0, 1)),
        combine(out, late, x, after=(2,), dependent_launch=True),
        combine(left, left, x, stream=1, after=(2,)),
    ]
    check(device, plan([x], [out, left], steps), [full(device, 1, 4096)], 6, 3)


def host(function, result, operand, **options):
    sides = (((Pointer(side), side.type),) for side in (operand, result))
    return Host(function, *sides, **options)


def test_a_host_step_may_run_other_plans(device):
    x, before, after, out = (buffer(100) for _ in range(4))
    inner, seen = device.load(plan([x], [out], sums(out, x, x))), []

    def callback(values):
        seen.append(values[0])
        device.empty_cache()
        return [to_numpy(inner([from_numpy(values, device)])[0])]

    steps = [*sums(before, x, x), host(callback, after, before), *sums(out, before, after)]
    check(device, plan([x], [out], steps), [full(device, 1)], 5 + 4 * 25)
    assert seen == [5] * 4


def test_a_host_step_that_returns_the_wrong_type(device):
    x, out = buffer(100), buffer(100)
    run = device.load(plan([x], [out], [host(lambda values: [values[:3]], out, x)]))
    with pytest.raises(TypeError, match=r"declared to return f32\[100\], but it returned f32\[3\]"):
        run([full(device, 1)])


def repeat(times, body):
    counter, go_on = buffer(dtype=np.int32), buffer(dtype=np.uint8)
    test = count_down(counter, go_on)
    return [
        Copy(Pointer(counter), Pointer(times), 4),
        test,
        WhileStep(Pointer(go_on), (*body, test)),
    ]


@pytest.mark.parametrize("count", [0, 3])
def test_nested_loops(device, count):
    times, x, side, out = buffer(dtype=np.int32), buffer(100), buffer(100), buffer(100)
    body = [combine(side, x, x, stream=1), combine(out, out, side, after=(0,))]
    steps = [Clear(Pointer(out), 400), *repeat(times, repeat(times, body))]
    arguments = [full(device, count, (), np.int32), full(device, 1)]
    check(device, plan([times, x], [out], steps), arguments, 2 * count**2)


def test_a_loop_that_calls_the_host(device):
    times, out = buffer(dtype=np.int32), buffer(100)
    steps = [Clear(Pointer(out), 400), *repeat(times, [host(lambda x: [x + 1], out, out)])]
    check(device, plan([times], [out], steps), [full(device, 3, (), np.int32)], 3, graph=False)


def test_a_recorded_switch_reads_its_index_each_time(device):
    index, x, out = buffer(dtype=np.int32), buffer(100), buffer(100)
    branches = ((combine(out, x, x),), (), tuple(sums(out, x, x)))
    run = device.load(
        plan([index, x], [out], [Clear(Pointer(out), 400), SwitchStep(Pointer(index), branches)])
    )
    ones = full(device, 1)
    for choice in (0, 0, 1, 2, 0, 2, 1):
        assert_full(run([full(device, choice, (), np.int32), ones])[0], (2, 0, 5)[choice])
    assert device.graph_stats()["hits"] >= 4


def test_profile(device):
    x, out = buffer(100), buffer(100)
    short, long = (plan([x], [out], sums(out, x, x, count)) for count in (1, 4))
    runs, ones, results = [device.load(short), device.load(long)], full(device, 1), []
    timings = device.profile(lambda: results.extend(run([ones])[0] for run in runs))
    assert [step for step, _ in timings] == [*short.steps, *long.steps]
    assert all(microseconds > 0 for _, microseconds in timings)
    assert_full(results[1], 5)


def test_collectives_overlap_with_the_segments_up_to_the_one_that_waits(device, monkeypatch):
    queued = []

    def spy(name, function=lambda *args: None):
        return lambda *args: (queued.append((name, *args[-2:])), function(*args))

    for name in "launch_graph", "record", "wait":
        monkeypatch.setattr(device.driver, name, spy(name, getattr(device.driver, name)))
    link = SimpleNamespace(prepare=lambda step: spy("nccl"))
    monkeypatch.setattr(nccl, "link_for", lambda step: link)
    x, a, b, total, out = (buffer(100) for _ in range(5))
    send = Collective("all_reduce", ((0,),), Pointer(total), Pointer(a), np.dtype("f4"), 100)
    steps = [combine(a, x, x), replace(send, stream=3, after=(0,)), combine(b, x, x)]
    steps += [combine(b, b, x), combine(out, b, total, after=(1,))]
    run, ones = device.load(plan([x], [out], steps)), full(device, 1)
    for _ in range(3):
        queued.clear()
        run([ones])
    main, last_record, order = device.runtime.gpu.stream, {}, []
    for name, first, second in queued:
        if name == "record":
            last_record[first] = len(order)
        elif name == "wait":
            order.append(f"{'main' if first == main else 'side'} waits for {last_record[second]}")
        else:
            order.append(f"{name} on {'main' if second == main else 'side'}")
    graph = "launch_graph on main"
    expected = [graph, "side waits for 2", "nccl on side", graph, "main waits for 4", graph]
    assert order[1:-1] == expected  # The fork comes before, and the join after.
