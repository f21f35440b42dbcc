"""Explaining a plan from shapes alone."""

import inspect

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from fuselet import NamedSharding, P, lax, nn, profiler
from fuselet.profiler._explain import _longest_repeat

MATRIX = fl.ShapeDtypeStruct((4096, 1024), np.float32)
MATRIX_BYTES = 4096 * 1024 * 4


def test_a_chain_is_one_kernel_and_nothing_is_allocated(capsys):
    huge = fl.ShapeDtypeStruct((2**15, 2**15), np.float32)
    line = f"test_explain.py:{inspect.currentframe().f_lineno + 2}"
    with fl.default_device("cpu"):
        plan = profiler.explain(lambda x, scale: xp.tanh(x) * scale + 1, huge, scale=2.0)
    assert [(step.source, step.note) for step in plan.steps] == [(line, "")]
    assert plan.bytes_moved == plan.peak_bytes == 2 * 2**32 + 4
    printed = capsys.readouterr().out
    assert "on an H100: 1 step, 8.0 GiB moved" in printed and line in printed


def test_static_and_donated_arguments_hold():
    f = fl.jit(lambda x, name: getattr(xp, name)(x), static_argnums=1, donate_argnums=0)
    assert profiler.explain(f, MATRIX, "exp").peak_bytes == MATRIX_BYTES


def through_a_product(x):
    y = xp.exp(x)
    return y @ x[:1024] + y, y


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x - x.mean(axis=0), "elements that other threads write"),
        (lambda x: x.max(axis=1).sum(), "loops have different shapes"),
        (through_a_product, "reads its operands from memory"),
        (lambda x: xp.cumsum(x, axis=1) * x, "cannot take this as an epilogue"),
    ],
)
def test_the_reason_for_not_fusing_is_given_on_request(function, reason):
    plan = profiler.explain(function, MATRIX)
    assert not plan.steps[0].note
    assert any(reason in step.note and "test_explain.py" in step.note for step in plan.steps)
    assert reason in plan.report(reasons=True) and reason not in str(plan)


def test_the_steps_of_a_loop_are_listed_inside_it():
    centred = lambda x: x - x.mean(axis=0)
    plan = profiler.explain(lambda x: lax.while_loop(lambda x: x[0, 0] > 1, centred, x), MATRIX)
    inside = plan.steps[[step.name for step in plan.steps].index("while") + 1 :]
    assert {step.depth for step in inside} == {1} and any(step.note for step in inside)


def tables(report):
    """The rows of the tables by kind, by line and by step, each split into words."""
    return [[row.split() for row in part.splitlines()[1:]] for part in report.split("\n\n")[1:]]


def listing(plan, **options):
    """The name of each printed step with its indentation, and how often it runs."""
    heading, *rows = plan.report(**options).split("\n\n")[-1].splitlines()
    start, end = heading.index("step"), heading.index("source")
    return [(row[start:end].rstrip(), row[: heading.index("runs") + 4].strip()) for row in rows]


def test_the_summary_adds_up_by_kind_and_by_line(capsys):
    def f(x, w):
        y = x @ w @ w
        return nn.softmax(y)

    first = inspect.currentframe().f_lineno - 3
    plan = profiler.explain(f, MATRIX, fl.ShapeDtypeStruct((1024, 1024), np.float32))
    printed = capsys.readouterr().out
    assert printed == f"{plan}\n" and printed.startswith(f"{plan!r}\n\n")
    assert ": 3 steps, 104.0 MiB moved, peak memory" in repr(plan)
    kinds, lines, _ = tables(printed)
    gemms, softmax = ["2", "72.0", "MiB", "69%"], ["1", "32.0", "MiB", "31%"]
    assert kinds == [[*gemms, "matmul"], [*softmax, "row_reduce"]]
    assert lines == [
        [*gemms, f"test_explain.py:{first}"],
        [*softmax, f"test_explain.py:{first + 1}"],
    ]


def test_kernels_are_named_by_their_work_and_have_their_hash_on_request():
    plan = profiler.explain(lambda x: xp.tanh(xp.exp(x)), MATRIX)
    (step,) = plan.steps
    assert (step.name, step.kind) == ("pointwise_exp_tanh", "pointwise")
    assert step.kernel.startswith("pointwise_exp_tanh_")
    assert step.kernel in plan.report(kernels=True) and step.kernel not in str(plan)


def lora_step(layers):
    def loss(adapters, weights, x):
        for adapter, weight in zip(adapters, weights, strict=True):

            def project(name, y, adapter=adapter, weight=weight):
                down, up = (matrix.astype(y.dtype) for matrix in adapter[name])
                return y @ weight[name] + 2 * (y @ down) @ up

            y = nn.standardize(x)
            q, k, v = (project(name, y).reshape(4, 512, 8, 128) for name in "qkv")
            x += project("o", nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape))
            x += nn.gelu(nn.standardize(x) @ weight["up"]) @ weight["up"].T
        return x.astype(np.float32).var()

    def step(adapters, *rest):
        return fl.tree.map(lambda p, g: p - 0.1 * g, adapters, fl.grad(loss)(adapters, *rest))

    frozen = lambda *shape: fl.ShapeDtypeStruct(shape, xp.bfloat16)
    pair = [fl.ShapeDtypeStruct(shape, np.float32) for shape in ((1024, 16), (16, 1024))]
    weight = {**dict.fromkeys("qkvo", frozen(1024, 1024)), "up": frozen(1024, 4096)}
    adapters = [dict.fromkeys("qkvo", pair)] * layers
    return profiler.explain(step, adapters, [weight] * layers, frozen(4, 512, 1024))


def test_twelve_layers_print_about_as_much_as_two():
    two, twelve = lora_step(2), lora_step(12)
    assert len(twelve.steps) > 5 * len(two.steps)
    assert str(twelve).count("\n") < 1.1 * str(two).count("\n")
    assert sum(int(runs or 0) for _, runs in listing(twelve)) == len(twelve.steps)


def test_nested_scans_are_folded_although_their_offsets_differ():
    def inner(h, x):
        return xp.tanh(h @ x), None

    def outer(h, xs):
        return nn.softmax(lax.scan(inner, h, xs)[0], axis=0).T @ xs[0], None

    square, stack = (fl.ShapeDtypeStruct((*n, 2048, 2048), np.float32) for n in ((), (5, 3)))
    rows = listing(profiler.explain(lambda h, xs: lax.scan(outer, h, xs)[0], square, stack))
    start = rows.index(("  repeat 3 times", ""))
    assert ("repeat 5 times", "") in rows[:start]
    assert rows[start : start + 3] == [
        ("  repeat 3 times", ""),
        ("    matmul 2048x2048x2048 NN", "15"),
        ("    pointwise_tanh", "15"),
    ]
    assert len(rows) < 15


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a", (1, 1)),
        ("abca", (1, 1)),
        ("aaaab", (1, 4)),
        ("aabaabaa", (3, 2)),
        ("abababab", (2, 4)),
    ],
)
def test_the_repeat_that_saves_the_most_rows_is_chosen(text, expected):
    assert _longest_repeat(text) == expected


@pytest.mark.usefixtures("launched_loops")
def test_a_long_scan_runs_its_steps_as_often_as_its_length():
    def f(x):  # The unused carry makes the compiler rebuild the loop without it.
        return lax.fori_loop(0, 10_000, lambda _, s: (xp.sin(s[0]), s[1] + 1), (x, x))[0]

    plan = profiler.explain(f, MATRIX)
    assert {("loop of 10000 iterations", "1"), ("  pointwise_sin", "10000")} <= set(listing(plan))
    assert plan.bytes_moved == pytest.approx(10_000 * 2 * MATRIX_BYTES, rel=0.001)
    assert "one iteration" not in str(plan)


def test_every_branch_is_listed_and_the_heaviest_counts():
    def f(flag, x, y):
        return lax.cond(flag, lambda: x * y, lambda: xp.exp(x))

    plan = profiler.explain(f, True, MATRIX, MATRIX)
    assert listing(plan)[-5:] == [
        ("switch", "1"),
        ("  branch 0", "0"),
        ("    pointwise_exp", "0"),
        ("  branch 1", "1"),
        ("    pointwise_mul", "1"),
    ]
    assert "heaviest branch" in str(plan)


def test_a_function_without_steps_has_an_empty_report():
    plan = profiler.explain(lambda x: x, MATRIX)
    assert ": 0 steps, 0 bytes moved" in str(plan) and tables(str(plan)) == [[], [], []]


def test_the_users_names_are_shown_as_text():
    hostile, scope = "a\n\x1b[2J{0}%s.py", {}
    exec(compile("def f(x): return x - x.mean(0)", hostile, "exec"), scope)
    scope["f"].__name__ = scope["f"].__qualname__ = hostile
    plan = profiler.explain(scope["f"], MATRIX)
    for text in repr(plan), str(plan), plan.report(reasons=True):
        assert all(line.isprintable() for line in text.split("\n"))
        assert text.startswith(r"`a\n\x1b[2J{0}%s.py` on")
    assert plan.steps[0].source == f"{hostile}:1" and r"a\n\x1b[2J{0}%s.py:1" in str(plan)


def test_it_shows_the_steps_that_then_run_on_the_device_of_the_arguments(cuda_device):
    @fl.jit
    def f(xs):
        return lax.scan(lambda h, x: (h @ x - x.mean(axis=0), None), xs[0], xs)[0]

    xs = fl.device_put(np.ones((3, 32, 32), np.float32), cuda_device)
    with fl.default_device("cpu"):
        plan = profiler.explain(f, xs)
    with profiler.profile() as p:
        f(xs)
    assert plan.device == cuda_device.device_kind
    described = lambda steps: [(x.name, x.kernel, x.source, x.bytes) for x in steps]
    assert described(plan.steps) == described(p.events)
    assert {step.name for step in plan.steps} == set(p.to_dict())


def test_sharded_arguments_are_planned_for_one_rank():
    rows = NamedSharding(fl.sharding.Mesh(np.arange(8), "data"), P("data"))
    plan = profiler.explain(xp.exp, fl.ShapeDtypeStruct(MATRIX.shape, np.float32, sharding=rows))
    assert plan.bytes_moved == 2 * MATRIX_BYTES // 8


def test_it_takes_a_function():
    with pytest.raises(TypeError, match="explain"):
        profiler.explain(3)
