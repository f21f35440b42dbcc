"""Discrete Fourier transforms, as in `jax.numpy.fft`.

`n` and `s` give the signal's lengths: the operand is cut, or padded with zeros, to fit them. `norm`
says which direction divides by the number of samples, and "ortho" shares that between the two.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.axes import Axes, as_axes, as_shape, integers
from fuselet._core.choices import Scaling
from fuselet._core.options import one_of
from fuselet._core.promotion import default_float, inexact
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.arithmetic import div, mul, sub
from fuselet._primitives.complex import conj
from fuselet._primitives.elementwise import convert, less, select
from fuselet._primitives.fourier import MOST_AXES, Fft, Fourier, InverseRealFft, RealFft, halved
from fuselet._primitives.movement import iota, pad
from fuselet._primitives.promotion import converted, promote_complex, promote_inexact, widen
from fuselet.numpy._arguments import dtype_or, placed
from fuselet.numpy._joining import roll
from fuselet.numpy._shapes import moveaxis

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

_Sizes = Sequence[int] | None


def _axes_and_lengths(name: str, x: Array, s: _Sizes, axes: _Sizes) -> tuple[Shape, Shape]:
    """The axes to transform, and the signal's length along each."""
    lengths = None if s is None else integers(s)
    axes = as_axes(
        range(-len(lengths), 0) if axes is None and lengths is not None else axes, x.ndim
    )
    if lengths is None:
        lengths = tuple(x.shape[axis] for axis in axes)
        if name.startswith("ir") and axes:
            lengths = (*lengths[:-1], max(2 * lengths[-1] - 2, 0))
    if len(lengths) != len(axes) or min(lengths, default=0) < 0:
        problem = f"{name} needs a length of 0 or more for each of the axes {axes}"
        raise ValueError(located(f"{problem}, not {lengths}."))
    return axes, lengths


def _along(transform: Fourier, x: Array, axes: Shape) -> Array:
    """A primitive applied along any axes, which are first cut or padded to the sizes it takes."""
    lengths, last = transform.lengths, range(-len(axes), 0)
    taken = halved(lengths) if isinstance(transform, InverseRealFft) else lengths
    sizes = dict(zip(axes, taken, strict=True))
    x = pad(x, 0, [(0, sizes.get(axis, size) - size, 0) for axis, size in enumerate(x.shape)])
    return moveaxis(transform(moveaxis(x, axes, last)), last, axes)


def _transform(name: str, a: ArrayLike, s: _Sizes, axes: _Sizes, norm: Scaling | None) -> Array:
    """The transform that a name such as "irfft2" begins with."""
    one_of(name, "norm", "backward" if norm is None else norm, Scaling)
    inverse, from_real, to_real = (name.startswith(start) for start in ("i", "r", "ir"))
    (x,) = map(widen, promote_inexact(a) if from_real else promote_complex(a))
    if from_real and x.dtype in dtypes.COMPLEX:
        raise ValueError(located(f"{name} needs real numbers, not {x.type}. Use {name[1:]}."))
    axes, lengths = _axes_and_lengths(name, x, s, axes)
    power = 0.5 if norm == "ortho" else float(inverse != (norm == "forward"))
    starts = range(len(axes) - MOST_AXES, -MOST_AXES, -MOST_AXES)
    groups = [slice(max(start, 0), start + MOST_AXES) for start in starts]
    for group in reversed(groups) if to_real else groups:
        scale = max(math.prod(lengths[group]), 1) ** -power
        transform: Fourier = Fft(lengths[group], scale, inverse)
        if group is groups[0] and (from_real or to_real):
            transform = (RealFft if from_real else InverseRealFft)(lengths[group], scale)
        x = _along(transform, x, axes[group])
    return x if axes else promote_complex(x)[0]


def _one_axis(name: str, a: ArrayLike, n: int | None, axis: int, norm: Scaling | None) -> Array:
    length = None if n is None else [operator.index(n)]
    return _transform(name, a, length, [operator.index(axis)], norm)


def _two_axes(
    name: str, a: ArrayLike, s: _Sizes, axes: Sequence[int], norm: Scaling | None
) -> Array:
    if len(axes) != 2:
        raise ValueError(located(f"{name} takes two axes, not {axes}. Use {name[:-1]}n."))
    return _transform(name, a, s, axes, norm)


def _opposite(norm: Scaling | None) -> Scaling | None:
    opposites: dict[Scaling, Scaling] = {"backward": "forward", "forward": "backward"}
    return opposites.get(norm or "backward", norm)


@eager_jit
def fft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Scaling | None = None) -> Array:
    """The Fourier transform along one axis."""
    return _one_axis("fft", a, n, axis, norm)


@eager_jit
def fft2(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: Scaling | None = None,
) -> Array:
    """The Fourier transform along two axes."""
    return _two_axes("fft2", a, s, axes, norm)


@eager_jit
def fftn(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: Scaling | None = None,
) -> Array:
    """The Fourier transform along any axes."""
    return _transform("fftn", a, s, axes, norm)


@eager_jit
def ifft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Scaling | None = None) -> Array:
    """The inverse Fourier transform along one axis."""
    return _one_axis("ifft", a, n, axis, norm)


@eager_jit
def ifft2(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: Scaling | None = None,
) -> Array:
    """The inverse Fourier transform along two axes."""
    return _two_axes("ifft2", a, s, axes, norm)


@eager_jit
def ifftn(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: Scaling | None = None,
) -> Array:
    """The inverse Fourier transform along any axes."""
    return _transform("ifftn", a, s, axes, norm)


@eager_jit
def rfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Scaling | None = None) -> Array:
    """The Fourier transform of real numbers along one axis, without the negative frequencies."""
    return _one_axis("rfft", a, n, axis, norm)


@eager_jit
def rfft2(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: Scaling | None = None,
) -> Array:
    """The Fourier transform of real numbers along two axes, of which the last is halved."""
    return _two_axes("rfft2", a, s, axes, norm)


@eager_jit
def rfftn(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: Scaling | None = None,
) -> Array:
    """The Fourier transform of real numbers along any axes, of which the last is halved."""
    return _transform("rfftn", a, s, axes, norm)


@eager_jit
def irfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Scaling | None = None) -> Array:
    """The real signal whose `rfft` this is."""
    return _one_axis("irfft", a, n, axis, norm)


@eager_jit
def irfft2(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: Scaling | None = None,
) -> Array:
    """The real signal whose `rfft2` this is."""
    return _two_axes("irfft2", a, s, axes, norm)


@eager_jit
def irfftn(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: Scaling | None = None,
) -> Array:
    """The real signal whose `rfftn` this is."""
    return _transform("irfftn", a, s, axes, norm)


@eager_jit
def hfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Scaling | None = None) -> Array:
    """The real spectrum of a signal with Hermitian symmetry, given its first half."""
    return irfft(conj(as_array(a)), n, axis, _opposite(norm))


@eager_jit
def ihfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Scaling | None = None) -> Array:
    """The inverse of `hfft`."""
    return conj(rfft(a, n, axis, _opposite(norm)))


@eager_jit
def _frequencies(count: int, positive: int, n: int, d: ArrayLike, dtype: DTypeLike | None) -> Array:
    """`count` frequencies of `n` samples. All but the first `positive` wrap around."""
    dtype = inexact(dtype_or(dtype, default_float()))
    steps = iota(dtypes.int32, (count,))
    cycles = convert(select(less(steps, positive), steps, sub(steps, n)), dtypes.widened(dtype))
    return convert(div(cycles, mul(converted(d, cycles.dtype), n)), dtype)


def fftfreq(
    n: int, d: ArrayLike = 1.0, *, dtype: DTypeLike | None = None, device: Any = None
) -> Array:
    """The frequency of each element of the `fft` of `n` samples that are `d` apart."""
    (n,) = as_shape(operator.index(n))
    return placed(_frequencies(n, (n + 1) // 2, n, d, dtype), device)


def rfftfreq(
    n: int, d: ArrayLike = 1.0, *, dtype: DTypeLike | None = None, device: Any = None
) -> Array:
    """The frequency of each element of the `rfft` of `n` samples that are `d` apart."""
    (n,) = as_shape(operator.index(n))
    return placed(_frequencies(n // 2 + 1, n + 1, n, d, dtype), device)


def _shifted(x: Array, axes: Axes, direction: int) -> Array:
    axes = as_axes(axes, x.ndim)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes) if axes else x


@eager_jit
def fftshift(x: ArrayLike, axes: Axes = None) -> Array:
    """Move the zero frequency to the middle."""
    return _shifted(as_array(x), axes, 1)


@eager_jit
def ifftshift(x: ArrayLike, axes: Axes = None) -> Array:
    """The inverse of `fftshift`."""
    return _shifted(as_array(x), axes, -1)


def __dir__() -> list[str]:
    return __all__
