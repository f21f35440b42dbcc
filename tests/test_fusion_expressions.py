"""Formulas given as text: their values, their one kernel, and what the parser refuses."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as jnp
from compiler.planning import census, plan_of
from fuselet import fusion

A, B = np.float32([[-1.5], [0.25], [2]]), np.float32([0.5, 3, 7, 1])
sigmoid = lambda x: 1 / (1 + np.exp(-x))
gelu = lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("relu(a * b + 1)", np.maximum(A * B + 1, 0)),
        ("a - b - 1 + a / b / 2 * 3", A - B - 1 + A / B / 2 * 3),
        ("-(a + b) * -+.5e1 - -2.", (A + B) * 5 + 2),
        ("div(mul(add(a, b), sub(a, b)), 4)", (A + B) * (A - B) / 4),
        ("max(a, b - 2) *\n\tmin(a, b)", np.maximum(A, B - 2) * np.minimum(A, B)),
        (
            "gelu(a) + silu(b) + sigmoid(a) + tanh(a)",
            gelu(A) + B * sigmoid(B) + sigmoid(A) + np.tanh(A),
        ),
        ("exp(a) + log(b) + sqrt(abs(neg(a)))", np.exp(A) + np.log(B) + np.sqrt(abs(A))),
    ],
)
def test_values(text, expected):
    np.testing.assert_allclose(fusion.execute(text, a=A, b=B), expected, 1e-5, 1e-6)


def test_any_name_and_any_number_of_arrays():
    assert fusion.execute("expr * exp + self", expr=2, exp=np.int32(3), self=0.5) == 6.5
    assert fusion.execute("1 / 0") == np.inf


def test_narrow_floats_round_once():
    y = fusion.execute("(x + 1000) - 1000", x=A.astype(jnp.bfloat16))
    assert y.dtype == jnp.bfloat16
    np.testing.assert_array_equal(np.float32(y), A)


def test_transformations():
    formula = fusion.compile("x * x * 3")
    slopes = fl.jit(fl.vmap(fl.grad(lambda x: formula(x=x))))(B)
    np.testing.assert_allclose(slopes, 6 * B)


def test_one_kernel():
    run = lambda: fusion.execute("gelu(a * b + 1) / b", a=jnp.ones((512, 1024)), b=jnp.ones(1024))
    assert census(plan_of(run)) == {"pointwise": 1}


def test_the_cache():
    formula = fusion.compile("x + 1")
    assert fusion.compile("x + 1") is formula
    fusion.clear_cache()
    assert fusion.compile("x + 1") is not formula


def test_the_largest_formulas_run():
    assert fusion.execute("+".join("x" * 2048) + " ", x=jnp.ones(())) == 2048
    assert fusion.execute("abs(" * 64 + "x" + ")" * 64, x=-jnp.ones(())) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not the end"),
        ("a +", "column 4 .* expected a number, a name or"),
        ("(a", r"expected '\)'"),
        ("a)", "expected an operator"),
        ("2 a", "expected an operator"),
        ("a ** 2", "column 4"),
        ("a.shape", "expected an operator, not '.'"),
        ("a[0]", "column 2"),
        ("é", "column 1"),
        ("print(a)", "there is no function print"),
        ("max(a)", "max takes 2 arguments, not 1"),
        ("a" * 4097, "4096 characters"),
        ("(" * 65 + "a" + ")" * 65, "64 levels"),
        ("-" * 4000 + "a", "64 levels"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_formulas(text, message):
    with pytest.raises(ValueError, match=message):
        fusion.compile(text)


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"takes \['a', 'b'\], not \['a', 'c'\]"):
        fusion.execute("a + b", a=A, c=B)
    with pytest.raises(TypeError, match="must be a str"):
        fusion.compile(b"a")
