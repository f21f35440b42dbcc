"""Compiling kernels, and keeping them on disk."""

import os

import pytest

from fuselet._compiler.plan import GemmStep, Launch, Pointer, Strided
from fuselet._core import dtypes
from fuselet._cuda.cache.disk import DiskCache
from fuselet._cuda.launch import named_kernel
from fuselet._cuda.libraries import sources
from fuselet._cuda.libraries.errors import CompilationError
from fuselet._cuda.runtime import builtin
from hand_plans import assert_full, buffer, plan


def storing(value, **options):
    source = f"""
inline f32 value() {{ return {value}; }}
extern "C" __global__ void KERNEL(f32* out) {{ *out = value(); }}"""
    return named_kernel("store", source, **options)


KERNELS = [storing(0, slow_to_compile=True), *map(storing, (1, 2, 3))]


@pytest.fixture
def start(libraries, new_device, monkeypatch, tmp_path):
    """A function that does as a new process would, and returns the batches that it compiled."""
    monkeypatch.setenv("FUSELET_CACHE_DIR", str(tmp_path / "cache"))

    def run(values):
        driver, compiler, blas = libraries()
        batches, compile = [], compiler.compile
        compiler.compile = lambda batch, target: batches.append(batch) or compile(batch, target)
        device, outputs = new_device(driver, compiler, blas), [buffer() for _ in values]
        device.runtime.kernels.wait([builtin.move_kernel()])
        device.runtime.kernels.prefetch(KERNELS[values[0]])
        pairs = zip(values, outputs, strict=True)
        steps = [Launch(KERNELS[n], (1, 1, 1), 1, (Pointer(out),)) for n, out in pairs]
        for result, value in zip(device.load(plan([], outputs, steps))([]), values, strict=True):
            assert_full(result, value)
        return batches

    return run


def test_a_second_process_compiles_nothing(start):
    batches = start([0, 1, 2, 3])
    assert sum(map(len, batches)) == 1 + len(KERNELS)  # The kernel that moves outputs comes too.
    assert [KERNELS[0]] in map(list, batches)
    assert start([3, 1]) == []


def test_truncated_entries_are_rebuilt(start, tmp_path):
    start([1])
    for path in (tmp_path / "cache").iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    assert start([1])
    assert not start([1])


def test_a_cache_that_cannot_be_written(start, tmp_path):
    (tmp_path / "cache").write_text("a file where the folder should be")
    assert start([1])


def test_a_changed_header_is_noticed_only_where_it_is_included(monkeypatch):
    def digests(**changes):
        texts = {"a": '#include "in/b"', "in/b": '#include "../c"', "c": "", "d": "", **changes}
        monkeypatch.setattr(sources, "headers", lambda: texts)
        return sources.header_digest.__wrapped__(("a",))

    assert digests() == digests(d="changed") != digests(c="changed")


def test_the_entries_used_longest_ago_are_removed(tmp_path):
    cache = DiskCache(tmp_path, limit=3500)
    for age, key in enumerate("abc"):
        cache.write(key, bytes(1000))
        os.utime(tmp_path / f"{key}.entry", (age, age))
    cache.read("a")
    cache.write("d", bytes(1000))
    assert [key for key in "abcd" if cache.read(key)] == ["a", "c", "d"]


def test_a_bad_kernel_does_not_spoil_its_batch(libraries, new_device, monkeypatch, tmp_path):
    nvrtc = pytest.importorskip("nvrtc_report")
    monkeypatch.setenv("FUSELET_CACHE_DIR", str(tmp_path))
    driver, _, blas = libraries()
    kernels, bad = new_device(driver, nvrtc.Compiler(), blas).runtime.kernels, storing("unknown")
    with pytest.raises(CompilationError, match=f"(?s){bad.name}.*unknown"):
        kernels.wait([bad, KERNELS[1]])
    kernels.wait([KERNELS[1]])


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a", "sm_100a"])
def test_the_runtimes_own_kernels_compile_without_spills(architecture):
    nvrtc = pytest.importorskip("nvrtc_report")
    at = Pointer(buffer())
    a, out = (Strided(at, t, (1, 1, 1), (0, 1, 1)) for t in (dtypes.float8_e5m2, dtypes.bfloat16))
    steps = [
        builtin.set_condition(at, at, "u8"),
        builtin.gather(at, at, 2, [(3, 1), (2, 3)]),
        builtin.fallback_gemm(GemmStep(a, a, out, out, at)),
    ]
    kernels = [builtin.move_kernel(), *(step.kernel for step in steps)]
    report = nvrtc.Compiler().report(kernels, architecture)
    assert {name: usage.spilled_bytes for name, usage in report.items()} == {
        kernel.name: 0 for kernel in kernels
    }
