"""4-bit integers and the `fnuz` floats, against ml_dtypes, on the CPU and in compiled kernels."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fuselet
import fuselet.numpy as xp
from compiler.comparing import check
from fuselet import lax
from parity import floats, integers

NIBBLES = pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
WHOLE = integers(6, 32, low=-20, high=20)


@NIBBLES
def test_integers_wrap_and_floats_saturate(dtype):
    limits = ml_dtypes.iinfo(dtype)
    assert_array_equal(xp.asarray(WHOLE).astype(dtype), WHOLE.astype(dtype))
    got = xp.array([-np.inf, -1.9, np.nan, 2.9, 300]).astype(dtype).astype(int)
    assert got.tolist() == [limits.min, max(-1, limits.min), 0, 2, limits.max]
    assert xp.issubdtype(dtype, xp.integer) and fuselet.dtypes.itemsize_bits(dtype) == 4
    pairs = lax.bitcast_convert_type(np.uint8([0x2F]), dtype)
    assert pairs.astype(int).tolist() == [[-1 if limits.min else 15, 2]]


@NIBBLES
def test_kernels_move_and_convert_nibbles(cuda_device, dtype):
    def moved(w, x, rows):
        edited = xp.pad(w.T[rows], 1, constant_values=3).at[rows, 1].set(w[0, 0])
        picked = xp.where(w == w[0], w, xp.ones_like(w)), w.at[rows].get(mode="fill")
        products = (
            w.astype(xp.bfloat16) @ x.astype(dtype).astype(xp.bfloat16),
            w.astype(int) @ w.T.astype(int),
        )
        return [y.astype(xp.float32) for y in (edited, *picked, *products, w.astype(bool))]

    check(moved, WHOLE.astype(dtype), 9 * floats(32), np.int32([3, 0, 7]))


@NIBBLES
@pytest.mark.parametrize(
    "function",
    [
        xp.add,
        xp.less,
        xp.maximum,
        xp.dot,
        lambda x, y: x.max(),
        lambda x, y: xp.sort(x),
        lambda x, y: x.at[xp.arange(2)].add(y),
        lambda x, y: x.argmax(),
        lambda x, y: lax.reduce_sum(x, [0]),
        lambda x, y: lax.iota(x.dtype, 3),
        lambda x, y: lax.conv(x[None, None], y[None, None], [1], "SAME"),
    ],
)
def test_arithmetic_on_nibbles_asks_for_a_conversion(dtype, function):
    with pytest.raises(TypeError, match=r"int4|[iu]4"):
        function(xp.ones(2, dtype), xp.ones(2, dtype))


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz])
def test_floats_with_one_zero(cuda_device, dtype):
    def mixed(x):
        y = x.astype(dtype)
        product = xp.matmul(y, y.T, preferred_element_type=xp.float32)
        return [z.astype(xp.float32) for z in (-y * y, xp.sort(y), y.max(0), abs(y), product)]

    check(mixed, WHOLE.astype(np.float32) / 2)
    least = xp.asarray(-ml_dtypes.finfo(dtype).smallest_subnormal)
    assert xp.nextafter(least, 1) == 0


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_products_keep_the_sign_of_fields_that_are_unpacked_by_hand(cuda_device, dtype):
    def products(w, x):
        spare = 8 * w.dtype.itemsize - 4
        fields = ((w << spare) >> spare).astype(int), (((w & 15) ^ 8) - 8).astype(int)
        return [y for field in fields for y in (field @ x.astype(int), (field * field).sum(1))]

    check(products, integers(64, 32, low=-128, high=128, dtype=dtype), integers(32, dtype=np.int8))
