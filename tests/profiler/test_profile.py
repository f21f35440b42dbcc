"""Measuring: kernels with their lines, regions, traces, step records and GPU statistics."""

import inspect
import json
import time
from types import SimpleNamespace

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from fuselet import profiler
from fuselet.profiler import _gpu, _session


def here(offset=0):
    return f"test_profile.py:{inspect.currentframe().f_back.f_lineno + offset}"


@fl.jit
def layer(w, x):
    h = x @ w
    return xp.exp(h).sum(axis=1)


PRODUCT_LINE, SUM_LINE = here(-4), here(-3)
ONES = np.ones((128, 128), np.float32)


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    chosen = request.getfixturevalue("cuda_device") if request.param == "gpu" else "cpu"
    profiler.reset()
    with fl.default_device(chosen):
        yield fl.devices()[0]


def sources(profile, kind="kernel"):
    return {x for row in profile.to_dict().values() if row["kind"] == kind for x in row["sources"]}


def test_kernels_are_timed_with_their_lines(device):
    x = fl.device_put(ONES / 128)
    with profiler.profile() as p:
        results = [layer(x, x) for _ in range(3)]
    layer(x, x)
    np.testing.assert_allclose(results[-1], np.full(128, 128 * np.exp(1 / 128)), rtol=1e-5)
    (product,) = (row for name, row in p.to_dict().items() if name.startswith("matmul"))
    assert (product["calls"], product["sources"]) == (3, [PRODUCT_LINE])
    assert product["total_us"] == pytest.approx(3 * product["mean_us"]) and product["mean_us"] > 0
    assert sources(p) == {PRODUCT_LINE, SUM_LINE}
    assert p.report().startswith(f"{device}: ") and PRODUCT_LINE in p.report()
    assert "more rows" in p.report(1)
    assert (profiler.report(), profiler.to_dict()) == (p.report(), p.to_dict())
    p.reset()
    assert p.to_dict() == {} and p.report() == "Nothing was timed."


def test_an_eager_operation_has_the_line_of_each_use(device):
    x = fl.device_put(ONES)
    x * x
    with profiler.profile() as p:
        x * x
        x * x
    assert sources(p) == {here(-2), here(-1)}


def test_bandwidth_follows_from_the_bytes_that_a_kernel_touches(cuda_device):
    f, x = fl.jit(lambda x: xp.exp(x[:8])), fl.device_put(ONES)
    with profiler.profile() as p:
        f(x)
    (event,) = p.events
    assert (event.name, event.bytes) == ("pointwise_exp", 2 * ONES[:8].nbytes)
    assert event.kernel.startswith("pointwise_exp_") and event.kernel not in p.report()
    assert p.to_dict()["pointwise_exp"]["bytes"] == event.bytes
    assert event.floor >= event.bytes / cuda_device.target.memory_rate
    p.events[0] = event._replace(duration=0.5, floor=0.4)
    assert p.report().splitlines()[2].split()[4:9] == ["8.0", "KiB", "16", "80%", "pointwise_exp"]


def test_copies_are_timed(cuda_device):
    with profiler.profile() as p:
        np.asarray(fl.device_put(ONES))
    rows = {name: (row["kind"], row["bytes"]) for name, row in p.to_dict().items()}
    assert rows == {"upload": ("copy", ONES.nbytes), "download": ("copy", ONES.nbytes)}


def test_a_profile_ends_with_its_block_and_does_not_nest(device):
    x = fl.device_put(ONES)
    nested = pytest.raises(RuntimeError, match="already running")
    with nested, profiler.profile() as failed, profiler.profile():
        pass
    x * x
    with profiler.profile() as p:
        x * x
    assert p.to_dict() and not failed.to_dict()


def test_a_timer_waits_for_the_device(device, monkeypatch):
    monkeypatch.setattr(device, "_synchronize", lambda: time.sleep(0.01))
    for _ in range(2):
        with profiler.timer("idle"):
            pass
    row = profiler.to_dict()["idle"]
    assert (row["kind"], row["calls"], row["sources"]) == ("region", 2, [here(-3)])
    assert row["mean_us"] >= 10_000
    with pytest.raises(TypeError, match="a label is a string"), profiler.timer(3):
        pass


def test_a_region_may_have_the_name_of_a_kernel():
    with fl.default_device("cpu"), profiler.profile() as p, profiler.timer("exp"):
        xp.exp(ONES)
    assert [p.to_dict()[name]["kind"] for name in ("exp", "exp (kernel)")] == ["region", "kernel"]


def test_a_trace_keeps_text_as_text(device, tmp_path):
    label, x = '"}] <b>{0}\\\n\x1b[2J é', fl.device_put(ONES / 128)
    with profiler.profile() as p, profiler.timer(label):
        layer(x, x)
        profiler.record_step(float("nan"), lr=0.5)
    profiler.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text(), parse_constant=pytest.fail)
    by_phase = lambda phase: [x for x in events["traceEvents"] if x["ph"] == phase]
    (region,) = (x for x in by_phase("X") if x["cat"] == "region")
    kernels = [x for x in by_phase("X") if x["cat"] == "kernel"]
    assert region["name"] == label and kernels[0]["args"]["source"] == PRODUCT_LINE
    assert all(region["ts"] <= x["ts"] <= region["ts"] + region["dur"] - x["dur"] for x in kernels)
    assert {x["args"]["name"] for x in by_phase("M")} == {str(device), "MainThread"}
    assert [(x["name"], x["args"]["value"]) for x in by_phase("C")] == [("lr", 0.5)]
    assert all(line.isprintable() for line in p.report().split("\n"))


def test_graphs_are_counted_when_kernels_are_not_timed(cuda_device):
    f, x = fl.jit(lambda x: x @ x @ x @ x @ x @ x), fl.device_put(ONES)
    with profiler.profile(kernels=False) as p:
        for _ in range(6):
            f(x)
    assert p.graph_hits >= 3 and p.graph_misses >= 1 and p.to_dict() == {}
    assert f"{p.graph_hits} hits" in p.report()
    assert profiler.gpu_stats()["graph_hits"] >= p.graph_hits


def test_step_records(device):
    profiler.record_step(xp.asarray(2.0), lr=0.5)
    profiler.record_step(np.float32(1), throughput=100)
    first, second = profiler.step_records()
    assert first == {"step": 0, "time": 0, "loss": 2, "lr": 0.5, "throughput": None}
    assert (second["step"], second["throughput"]) == (1, 100) and second["time"] > 0
    with pytest.raises(TypeError, match=r"`loss` must be one number, but got shape \(128, 128\)"):
        profiler.record_step(ONES)
    with pytest.raises(TypeError, match="`loss` is traced"):
        fl.jit(profiler.record_step)(1.0)
    profiler.reset()
    assert profiler.step_records() == []


def test_nvtx_ranges_are_closed_after_an_error(monkeypatch):
    calls = []
    nvtx = SimpleNamespace(
        push_range=lambda label, domain: calls.append(label),
        pop_range=lambda domain: calls.append(None),
    )
    monkeypatch.setattr(_session, "optional_module", lambda name: nvtx)
    with pytest.raises(KeyError), profiler.timer("outer"), profiler.nvtx_range("inner"):
        raise KeyError
    assert calls == ["outer", "inner", None, None]


def test_gpu_stats_need_no_optional_package(cuda_device, monkeypatch):
    monkeypatch.setattr(_gpu, "optional_module", lambda name: None)
    stats = profiler.gpu_stats()
    assert 0 < stats["bytes_free"] <= stats["bytes_limit"] and "utilization" not in stats


@pytest.mark.gpu
def test_a_real_gpu_reports_its_utilization():
    pytest.importorskip("pynvml")
    assert 0 <= profiler.gpu_stats()["utilization"] <= 100
