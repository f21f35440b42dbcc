"""Keys, and the random bits that they stand for: those of JAX's default Threefry.

Element `i` of anything drawn from a key is the hash of that key and `i`, so every element can be
computed alone, inside whichever kernel needs it. A key is typed, or else raw: two uint32 words.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuselet._api.constraints import takes_out_sharding
from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal, as_array
from fuselet._core.axes import as_shape
from fuselet._core.config import context
from fuselet._core.dtypes import DType
from fuselet._core.environment import GENERATORS
from fuselet._core.source import located, warn
from fuselet._core.types import Shape
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.bits import bit_or, shift_left, shift_right_logical, threefry, xor_halves
from fuselet._primitives.elementwise import bitcast, convert
from fuselet._primitives.movement import concatenate, iota, reshape
from fuselet._primitives.promotion import converted
from fuselet.lax._arguments import as_dtype
from fuselet.lax._slices import index_in_dim

_IMPLEMENTATION = GENERATORS[0]


def _halves(x: Array) -> tuple[Array, Array]:
    """The low and high words of 8-byte elements."""
    x = bitcast(x, dtypes.uint64)
    return convert(x, dtypes.uint32), convert(shift_right_logical(x, 32), dtypes.uint32)


def _joined(low: Array, high: Array) -> Array:
    return bit_or(convert(low, dtypes.uint64), shift_left(convert(high, dtypes.uint64), 32))


def _zero() -> Array:
    return Literal(0, dtypes.uint32)


def _words(x: Array) -> tuple[Array, Array]:
    """The low and high words of integers of any width."""
    return _halves(x) if x.dtype.itemsize == 8 else (convert(x, dtypes.uint32), _zero())


def _hashes(key: Array, shape: Shape) -> Array:
    """The hash of the key with each element's position in row-major order."""
    size = math.prod(shape)
    low, high = _words(iota(dtypes.uint64 if size >> 32 else dtypes.uint32, (size,)))
    return reshape(threefry(key, high, low), shape)


def random_bits(key: Array, shape: Shape, dtype: DType) -> Array:
    """Unsigned integers from a typed key."""
    hashes = _hashes(key, shape)
    if dtype.itemsize == 8:
        return _joined(*reversed(_halves(hashes)))
    return convert(xor_halves(hashes), dtype)


def _typed(keys: ArrayLike) -> Array:
    keys = as_array(keys)
    if keys.dtype is dtypes.key:
        return keys
    if keys.dtype != dtypes.uint32 or keys.shape[-1:] != (2,):
        advice = "Make one with random.key(seed)."
        raise TypeError(located(f"{keys.type} is no key, nor a raw key of two uint32. {advice}"))
    first, second = (index_in_dim(keys, word, -1, keepdims=False) for word in (0, 1))
    return bitcast(_joined(first, second), dtypes.key)


def single_key(key: ArrayLike) -> Array:
    """One key of either form, as a typed key."""
    typed, policy = _typed(key), context().legacy_prng_key
    if policy != "allow" and as_array(key).dtype is not dtypes.key:
        problem = f"a raw key is used while legacy_prng_key is {policy!r}. Use random.key(seed)."
        if policy == "error":
            raise ValueError(located(problem))
        warn(problem, UserWarning)
    if typed.shape:
        advice = "Pick one, or map over them with vmap."
        raise ValueError(located(f"expected one key, not {typed.shape} of them. {advice}"))
    return typed


def _in_form_of(model: ArrayLike, keys: Array) -> Array:
    return keys if as_array(model).dtype is dtypes.key else key_data(keys)


def _check_implementation(impl: Any, dtype: Any = None) -> None:
    if impl is not None and dtype is not None:
        raise ValueError(located("give either `impl` or `dtype`, not both."))
    for name, value in (("impl", impl), ("dtype", dtype)):
        if value is not dtypes.key and value not in (None, *GENERATORS):
            raise NotImplementedError(
                located(f"`{name}={value!r}` is not supported: all keys are {_IMPLEMENTATION!r}.")
            )


@eager_jit
def _seeded(seed: ArrayLike) -> Array:
    seed = as_array(seed)
    if seed.shape or seed.dtype not in dtypes.INTEGERS:
        raise TypeError(located(f"a seed is one integer, not {seed.type}. Use vmap for many."))
    low, high = _words(seed)
    return bitcast(_joined(high, low), dtypes.key)


def key(seed: ArrayLike, *, impl: str | None = None, dtype: DTypeLike | None = None) -> Array:
    """A typed key from an integer. Without 64-bit mode, only the seed's low 32 bits count."""
    _check_implementation(impl, dtype)
    if isinstance(seed, int) and not -(2**63) <= seed < 2**63:
        raise OverflowError(located(f"a seed must fit in int64, unlike {seed}."))
    return _seeded(np.int64(seed) if isinstance(seed, int) else seed)


def PRNGKey(seed: ArrayLike, *, impl: str | None = None) -> Array:
    """A raw key from an integer. It gives the same numbers as `key(seed)`."""
    return key_data(key(seed, impl=impl))


@eager_jit
def key_data(keys: ArrayLike) -> Array:
    """The two uint32 words of each key, along a new last axis."""
    keys = _typed(keys)
    return concatenate(_halves(reshape(keys, (*keys.shape, 1))), keys.ndim)


@eager_jit
def wrap_key_data(
    key_bits_array: ArrayLike, *, impl: str | None = None, dtype: DTypeLike | None = None
) -> Array:
    """Typed keys from their words: the inverse of `key_data`."""
    _check_implementation(impl, dtype)
    return _typed(key_bits_array)


def key_impl(keys: ArrayLike) -> str:
    """The name of the generator behind some keys."""
    _typed(keys)
    return _IMPLEMENTATION


def clone(key: Array) -> Array:
    """The same key, for code that means to use it twice."""
    return key


@eager_jit
def split(key: ArrayLike, num: int | Sequence[int] = 2) -> Array:
    """An array of new, independent keys, in the form of `key`."""
    return _in_form_of(key, _hashes(single_key(key), as_shape(num)))


def subkeys(key: ArrayLike, count: int) -> list[Array]:
    """The keys of `split`, typed, and each computed on its own."""
    key = single_key(key)
    return [threefry(key, _zero(), Literal(number, dtypes.uint32)) for number in range(count)]


def fold_in(key: ArrayLike, data: ArrayLike) -> Array:
    """A new key, made from a key and a 32-bit integer."""
    if isinstance(data, int) and not 0 <= data < 2**32:
        raise OverflowError(located(f"fold_in takes integers from 0 to 2**32 - 1, not {data}."))
    return _folded(key, np.uint32(data) if isinstance(data, int) else data)


@eager_jit
def _folded(key: ArrayLike, data: ArrayLike) -> Array:
    word = converted(data, dtypes.uint32)
    if word.shape:
        raise TypeError(located(f"fold_in takes one integer, not {word.shape}. Use vmap for many."))
    return _in_form_of(key, threefry(single_key(key), _zero(), word))


@eager_jit
@takes_out_sharding
def bits(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Unsigned integers in which every bit is random."""
    dtype = as_dtype(dtype, dtypes.uint64)
    if dtype not in dtypes.UNSIGNED:
        raise ValueError(located(f"random.bits needs an unsigned dtype, not {dtype}."))
    return random_bits(single_key(key), as_shape(shape), dtype)


def key_dtype(impl_spec: str | None = None) -> DType:
    """The dtype of typed keys."""
    _check_implementation(impl_spec)
    return dtypes.key
