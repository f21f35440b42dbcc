"""The algebra of indices agrees with Python's integers, and simplifies what addresses need."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from fuselet._compiler.kernel_ir.index import (
    affine,
    as_index,
    axis_counters,
    counter,
    flatten,
    unflatten,
)

SIZES = {"a": 5, "b": 4, "c": 6}
leaves = st.sampled_from(sorted(SIZES)) | st.integers(-9, 9)
formulas = st.recursive(
    leaves,
    lambda inner: (
        st.tuples(st.sampled_from("+-"), inner, inner)
        | st.tuples(st.sampled_from("**/%"), inner, st.sampled_from([1, 2, 3, 4, 6, 8, 12, 24]))
    ),
    max_leaves=10,
)


def evaluate(formula, values):
    if not isinstance(formula, tuple):
        return values(formula)
    sign, left, right = formula
    a = evaluate(left, values)
    if sign in "+-":
        return a + evaluate(right, values) * (1 if sign == "+" else -1)
    return a * right if sign == "*" else a // right if sign == "/" else a % right


@given(formulas)
@settings(max_examples=400)
def test_an_index_has_the_value_of_its_formula_and_keeps_its_bounds(formula):
    index = evaluate(formula, lambda x: counter(x, SIZES[x]) if x in SIZES else as_index(x))
    for point in itertools.product(*map(range, SIZES.values())):
        at = dict(zip(SIZES, point, strict=True))
        want = evaluate(formula, lambda x, at=at: at.get(x, x))
        assert index.rebuilt(lambda term, at=at: as_index(at[term.base])) is as_index(want)
        assert index.low <= want <= index.high


@given(st.lists(st.integers(1, 7), min_size=1, max_size=5))
def test_flattening_undoes_unflattening(sizes):
    shape, total = tuple(sizes), 1
    for size in sizes:
        total *= size
    offset = counter("i", total)
    assert flatten(unflatten(offset, shape), shape) is offset
    assert unflatten(flatten(axis_counters(shape), shape), shape) == axis_counters(shape)


def test_lanes_of_a_vector_drop_out_of_a_division():
    vector, lane = counter("vector", 512), counter("lane", 8)
    assert (vector * 8 + lane) // 64 is vector // 8
    assert (vector * 8 + lane) % 64 is vector % 8 * 8 + lane


def test_strides_are_found_only_where_there_are_any():
    row, column = axis_counters((4, 6))
    assert affine(column * 4 + row + 3, (4, 6)) == (3, (1, 4))
    assert affine((row * 6 + column) % 5, (4, 6)) is None
