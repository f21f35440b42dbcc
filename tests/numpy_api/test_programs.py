"""The common idioms trace to the few primitives that the compiler fuses best."""

import numpy as np
import pytest

import fuselet
import fuselet.numpy as jnp
from fuselet._transforms.stage import stage

VIEWS = {"broadcast", "reshape", "transpose"}
WRAP = ["less", "add", "select"]
IDIOMS = [
    (lambda x, i: x.mean(-1), ["sum", "div"]),
    (lambda x, i: x**2, ["mul"]),
    (lambda x, i: x**3, ["mul", "mul"]),
    (lambda x, i: x[1, ::2], ["slice", "slice"]),
    (lambda x, i: x[:, None], []),
    (lambda x, i: x[i], [*WRAP, "max", "min", "gather"]),
    (lambda x, i: x[i[0]], ["slice", *WRAP, "dynamic_slice"]),
    (lambda x, i: x.at[:, i].add(1), [*WRAP, "scatter"]),
    (lambda x, i: x.at[1:3].set(0), ["dynamic_update_slice"]),
    (lambda x, i: jnp.split(x, 2, -1)[0], ["split"]),
    (lambda x, i: jnp.zeros((4, 6)), []),
    (lambda x, i: jnp.arange(4), ["iota"]),
    (lambda x, i: jnp.einsum("ij,kj->ki", x, x), ["matmul"]),
]


def trace(function):
    types = [jnp.ones((4, 6)).type, jnp.arange(4).type]
    program, captured = stage(lambda x, i: [function(x, i)], types, "an idiom")
    assert not captured
    return [equation.primitive for equation in program.equations]


@pytest.mark.parametrize(("function", "names"), IDIOMS)
def test_idiom(function, names):
    assert [primitive.name for primitive in trace(function) if primitive.name not in VIEWS] == names


@pytest.mark.parametrize(
    ("default", "given", "exact"),
    [
        (None, None, False),
        ("highest", None, True),
        ("highest", "high", False),
        (None, "float32", True),
    ],
)
def test_precision_reaches_the_product(default, given, exact):
    with fuselet.default_matmul_precision(default):
        primitives = trace(lambda x, i: jnp.matmul(x, x.T, precision=given))
    assert primitives[-1].exact == exact


def test_eager_slices_at_new_offsets_compile_nothing(monkeypatch):
    x = jnp.asarray(np.arange(40.0))
    x[1:5], x[1], x.at[1].set(0)
    monkeypatch.setattr(type(x._device), "_compile", None)
    assert (x[7:11].tolist(), x[9].item(), x.at[3].set(0).tolist()[3]) == ([7, 8, 9, 10], 9, 0)
