"""Plans on disk: a hit gives the very plan that the compiler would make, and all else misses."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.planning import planning, workloads
from fuselet._compiler.plan import Buffer, Target, walk
from fuselet._core import config, job
from fuselet._core.source import Source
from fuselet._cuda import backend
from fuselet._cuda.cache import plans
from fuselet._cuda.cache.disk import DiskCache
from fuselet._cuda.cache.serialize import Serializer, UnserializableError
from fuselet._primitives.elementwise import Elementwise

X = fl.ShapeDtypeStruct((4, 8), xp.float32)


@pytest.fixture
def planned(monkeypatch):
    """The plans that the compiler has made, with the cache on for programs of any size."""
    made, compile_program = [], backend.compile_program

    def noting(*arguments, **hooks):
        made.append(compile_program(*arguments, **hooks))
        return made[-1]

    monkeypatch.delenv("FUSELET_PLAN_CACHE")
    monkeypatch.setattr(plans, "_MIN_EQUATIONS", 0)
    monkeypatch.setattr(plans, "IMPORTED_AT", time.time_ns() * 2)  # Editing may go on meanwhile.
    monkeypatch.setattr(backend, "compile_program", noting)
    plans._own_code.cache_clear()
    yield made
    plans._own_code.cache_clear()


def program_of(function, *arguments):
    return fl.jit(lambda *xs: function(*xs)).trace(*(arguments or [X]))._program


def key(function, *arguments, donated=None, target=None):
    return plans.Entry(program_of(function, *arguments), donated or {}, target or Target()).key


def assert_same(a, b, twins):
    """Compare all that two values hold. `twins` pairs each buffer of one with one of the other."""
    assert type(a) is type(b)
    if isinstance(a, Buffer):
        assert twins.setdefault(a, b) is b and twins.setdefault(b, a) is a
    if isinstance(a, Source):
        assert a == b and a.code is b.code
    elif dataclasses.is_dataclass(a):
        assert_same(vars(a), vars(b), twins)
    elif isinstance(a, frozenset):
        assert {twins[buffer] for buffer in a} == b
    elif isinstance(a, tuple | dict):
        members = (each.items() if isinstance(each, dict) else each for each in (a, b))
        for x, y in zip(*members, strict=True):
            assert_same(x, y, twins)
    else:
        assert a is b or repr(a) == repr(b)


ALWAYS = "mlp_train", "lstm_train", "attn_d64_bwd", "llama_fp8"
WORKLOADS = [
    pytest.param(name, marks=() if name in ALWAYS else pytest.mark.table)
    for name in workloads().WORKLOADS
]


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_that_is_traced_again_gets_the_same_plan_from_disk(name, planned, tmp_path):
    def plan():
        fl.clear_caches()
        with planning() as planner:
            workloads().WORKLOADS[name]()()
            return plans.plan_for(*planner.last, Target(), DiskCache(tmp_path))

    fresh, loaded = plan(), plan()
    assert len(planned) == 1 and loaded is not fresh
    assert_same(fresh, loaded, {})


def test_loops_and_branches_from_disk_give_the_same_values(
    planned, new_device, monkeypatch, tmp_path
):
    def function(x):
        x = fl.lax.while_loop(lambda x: x.sum() < 100, lambda x: x * 2, x)
        x = fl.lax.cond(x[0] > 9, xp.negative, lambda x: fl.nn.relu(x - 20), x)
        return xp.where(x > 0, x, -xp.inf), fl.checkpoint(xp.cumsum, policy=lambda *_, **__: True)(
            x
        )

    monkeypatch.setenv("FUSELET_CACHE_DIR", str(tmp_path))
    for _ in range(2):
        with config.override(default_device=new_device()):
            kept, sums = fl.jit(function)(np.float32([1, 2, 3, 4, 5]))
        assert kept.tolist() == [-np.inf, -np.inf, 4, 12, 20] and sums.tolist() == [0, 0, 4, 16, 36]
    assert len(planned) == 1


def scaled_sum(x, factor=2.0, axis=0):
    return (x * factor).sum(axis)


def scanned(x, factor):
    return fl.lax.scan(lambda total, row: (total + row * factor, None), x[0], x)[0]


def attended(x, scale):
    q = x.reshape(1, 4, 1, 8)
    return fl.nn.dot_product_attention(q, q, q, scale=scale)


def test_each_part_of_a_program_changes_the_key(planned):
    def keys():
        return [
            key(scaled_sum),
            *(key(lambda x, f=f: scaled_sum(x, f)) for f in (3.0, 0.0, -0.0, np.nan, 2 + 1e-6)),
            key(lambda x: scaled_sum(x, axis=1)),
            key(lambda x: (x * 2.0).max(0)),
            key(scaled_sum, fl.ShapeDtypeStruct((4, 9), xp.float32)),
            key(scaled_sum, fl.ShapeDtypeStruct((4, 8), xp.bfloat16)),
            key(scaled_sum, fl.ShapeDtypeStruct((4, 8), xp.float32, weak_type=True)),
            key(lambda x, y: x - y, X, X),
            key(lambda x, y: y - x, X, X),
            key(lambda x, y: (x - y, x), X, X),
            key(lambda x, y: (x - y, y), X, X),
            key(lambda x, y: x - y, X, X, donated={0: 0}),
            key(lambda x, y: x - y, X, X, donated={1: 0}),
            *(key(lambda x, f=f: scanned(x, f)) for f in (2.0, 3.0)),
            *(key(lambda x, s=s: attended(x, s)) for s in (2.0, 3.0)),
            key(scaled_sum, target=Target(capability=(8, 0))),
            key(scaled_sum, target=Target(sm_count=4)),
            key(scaled_sum, target=Target(shared_bytes=2**16)),
        ]

    first = keys()
    assert len(set(first)) == len(first) and keys() == first


def test_values_that_python_finds_equal_are_spelled_apart():
    values = 1, 1.0, True, np.int32(1), np.float32(1), 0, 0.0, -0.0, "1", (1,), (1.0,), None, "None"
    assert len(set(map(Serializer().add, values))) == len(values)


def test_the_surroundings_change_the_key(planned, monkeypatch):
    program, keys = program_of(scaled_sum), []

    def note():
        keys.append(plans.Entry(program, {}, Target()).key)

    note()
    flags = [name for name, value in vars(config.context().settings).items() if type(value) is bool]
    changes = [{name: not getattr(config.context(), name)} for name in flags]
    for change in (*changes, {"default_matmul_precision": "bfloat16"}, {"axes": (("i", 2),)}):
        with config.override(**change):
            note()
    for patch in (
        (job, "current", job.Job(1, 2)),
        (np, "__version__", "0"),
        (sys, "version", "0"),
        (plans, "_own_code", lambda: "other"),
    ):
        with monkeypatch.context() as patching:
            patching.setattr(*patch)
            note()
    note()
    assert keys.pop() == keys[0] and len(set(keys)) == len(keys)


class Double(Elementwise):
    cuda = "{0} * 2"


@pytest.mark.parametrize(
    "function",
    [
        lambda x: fl.pure_callback(np.sin, X, x),
        lambda x: fl.debug.print("{}", x),
        lambda x: xp.linalg.eigvals(x[:2, :2]),
        Double(),
    ],
)
def test_what_holds_code_is_never_stored(function, planned, tmp_path):
    for _ in range(2):
        plans.plan_for(program_of(function), {}, Target(), DiskCache(tmp_path))
    assert len(planned) == 2 and not list(tmp_path.iterdir())


def test_a_plan_from_disk_points_at_the_lines_of_its_reader(planned, tmp_path):
    def lines(name, margin):
        namespace = {}
        text = "\n" * margin + "def f(x):\n    y = x.cumsum(0)\n    return y.sum(1)"
        exec(compile(text, name, "exec"), namespace)
        plan = plans.plan_for(program_of(namespace["f"]), {}, Target(), DiskCache(tmp_path))
        return [str(step.source) for step in walk(plan.steps)]

    assert lines("old.py", 0) == ["old.py:2", "old.py:3"]
    assert lines("new.py", 10) == ["new.py:12", "new.py:13"] and len(planned) == 1
    with pytest.raises(UnserializableError):
        Serializer(sources=[]).add(planned[0])


def test_a_bad_entry_is_a_miss_and_runs_nothing(planned, tmp_path):
    disk, marker = DiskCache(tmp_path), tmp_path / "marker"

    def plan():
        return plans.plan_for(program_of(scaled_sum), {}, Target(), disk)

    fresh = plan()
    path = max(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    path.write_bytes(path.read_bytes()[:-9])
    assert_same(fresh, plan(), {})
    calls = [["str", str(marker)], ["os.mkdir", 0]]
    entries = [
        b"\xff{",
        *(json.dumps(x).encode() for x in (calls, [], 3, [["tuple", 7]], calls[:1])),
    ]
    for entry in entries:
        disk.write(path.stem, entry)
        assert_same(fresh, plan(), {})
    assert len(planned) == 2 + len(entries) and not marker.exists()
    plan()
    assert len(planned) == 2 + len(entries)


@pytest.mark.parametrize("reason", ["the switch", "a small program", "edited files"])
def test_the_cache_stands_aside_for(reason, planned, monkeypatch, tmp_path):
    if reason == "the switch":
        monkeypatch.setenv("FUSELET_PLAN_CACHE", "0")
    elif reason == "a small program":
        monkeypatch.setattr(plans, "_MIN_EQUATIONS", 64)
    else:
        assert plans._own_code()
        monkeypatch.setattr(plans, "IMPORTED_AT", 0)
    plans.plan_for(program_of(scaled_sum), {}, Target(), DiskCache(tmp_path))
    assert not list(tmp_path.iterdir())


PROCESS = """
import fuselet as fl
from fuselet._compiler.plan import Target
from fuselet._cuda import backend
from fuselet._cuda.cache import disk, plans

def loss(x):
    for _ in range(60):
        x = fl.nn.relu(x @ x) + 1
    return x.sum()

program = fl.jit(fl.grad(loss)).trace(fl.ShapeDtypeStruct((64, 64), "float32"))._program
compile_program = backend.compile_program
backend.compile_program = lambda *arguments, **_: print("planned") or compile_program(*arguments)
print(len(plans.plan_for(program, {}, Target(), disk.DiskCache(disk.default_folder())).steps))
"""


def test_a_second_process_plans_nothing_until_the_compiler_is_edited(tmp_path):
    copy = shutil.copytree(Path(fl.__file__).parent, tmp_path / "fuselet")
    variables = os.environ | {
        "FUSELET_CACHE_DIR": str(tmp_path / "cache"),
        "FUSELET_DEVICE": "cpu",
        "FUSELET_PLAN_CACHE": "",
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPATH": str(tmp_path),
    }

    def output():
        return subprocess.check_output([sys.executable, "-c", PROCESS], env=variables).split()

    said, steps = output()
    assert said == b"planned" and output() == [steps]
    with (copy / "_compiler" / "pipeline.py").open("a") as file:
        file.write("\n")
    assert output() == [b"planned", steps]
