"""Suits Fourier transforms to cuFFT, which does not scale and trusts a spectrum to be symmetric.

    fft(complex(x, 0))      =>      h = cufft(x);  concatenate([h, conj(mirrored(h))])
    irfft(z) / n            =>      cufft(symmetric(z / n))
    real(ifft(z))           =>      irfft((z + conj(mirrored(z))) / 2)

The scale goes where a kernel has to run anyway.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from fuselet._compiler.backend import ExternKernel, Views
from fuselet._compiler.plan import LibraryStep, Step, Target
from fuselet._compiler.rewrites.complex_pairs import is_real
from fuselet._compiler.rewrites.rewriter import Rewriter, Rules
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal
from fuselet._core.primitive import Primitive
from fuselet._core.types import Shape, Type
from fuselet._primitives.arithmetic import add, mul
from fuselet._primitives.complex import MakeComplex, Real, by_parts, conj, imag, make_complex, real
from fuselet._primitives.elementwise import select
from fuselet._primitives.fourier import Fft, Fourier, InverseRealFft, RealFft, is_own_mirror
from fuselet._primitives.indexing import dynamic_update_slice
from fuselet._primitives.movement import concatenate, reshape, reverse, slice_axis, split


class Cufft(Primitive):
    """A transform with a scale of 1. One to real numbers also returns its operand, spoiled."""

    transform: Fourier

    def types(self, *operands: Type) -> Sequence[Type]:
        return self.transform.type(*operands), *operands * self.spoils

    @property
    def spoils(self) -> bool:
        return isinstance(self.transform, InverseRealFft)


def _steps(call: Cufft, operands: Views, results: Views, target: Target) -> list[Step]:
    x, y, lengths = results[1] if call.spoils else operands[0], results[0], call.transform.lengths
    inverse = getattr(call.transform, "inverse", call.spoils)
    options = lengths, math.prod(x.shape[: -len(lengths)]), x.dtype, y.dtype, inverse
    return [LibraryStep("cufft", "transform", options, (x.pointer, y.pointer))]


def cufft_kernel(call: Cufft) -> ExternKernel:
    return ExternKernel(_steps, updates={1: 0} if call.spoils else {})


def _scaled(z: Array, scale: float) -> Array:
    return z if scale == 1 else by_parts(lambda part: mul(part, scale), z)


def _unscaled(transform: Fourier, x: Array) -> Array:
    """The call of cuFFT, without the axes of length 1 that come before the last."""
    count = len(transform.lengths)
    lengths = (*(n for n in transform.lengths[:-1] if n > 1), transform.lengths[-1])
    operand = reshape(x, (*x.shape[:-count], *lengths[:-1], x.shape[-1]))
    result = Cufft(transform.replace(lengths=lengths, scale=1.0)).bind(operand)[0]
    return reshape(result, transform.type(x.type).shape)


def _mirrored(z: Array, lengths: Shape) -> Array:
    """The conjugate at the negated frequencies, along all the transform's axes but the last."""
    for axis in range(z.ndim - len(lengths), z.ndim - 1):
        if z.shape[axis] > 1:
            first, rest = split(z, [1, z.shape[axis] - 1], axis)
            z = concatenate([first, reverse(rest, [axis])], axis)
    return conj(z)


def _complex(rewriter: Rewriter, transform: Fft, z: Array) -> Array:
    lengths, scale, last = transform.lengths, transform.scale, z.ndim - 1
    if lengths[-1] == 1:
        if len(lengths) == 1:
            return _scaled(z, scale)
        shorter = transform.replace(lengths=lengths[:-1])
        return reshape(shorter(reshape(z, z.shape[:-1])), z.shape)
    if is_real(rewriter, z):  # Half of the spectrum gives the rest.
        half = RealFft(lengths, scale)(real(z))
        rest = reverse(slice_axis(half, last, 1, (lengths[-1] + 1) // 2), [last])
        whole = concatenate([half, _mirrored(rest, lengths)], last)
        return conj(whole) if transform.inverse else whole
    if rewriter.producer(z, MakeComplex):
        return _unscaled(transform, _scaled(z, scale))
    return _scaled(_unscaled(transform, z), scale)


def _from_real(rewriter: Rewriter, transform: RealFft, x: Array) -> Array:
    if transform.lengths[-1] == 1:
        return Fft(transform.lengths, transform.scale)(make_complex(x, 0))
    return _scaled(_unscaled(transform, x), transform.scale)


def _to_real(rewriter: Rewriter, transform: InverseRealFft, z: Array) -> Array:
    lengths, last = transform.lengths, z.ndim - 1
    if lengths[-1] == 1:
        return real(Fft(lengths, transform.scale, inverse=True)(z))
    z = _scaled(z, transform.scale)
    if math.prod(lengths[:-1]) == 1:
        imaginary = select(is_own_mirror(lengths[-1]), 0, imag(z))
        return _unscaled(transform, make_complex(real(z), imaginary))
    given = z
    for column in (0,) if lengths[-1] % 2 else (0, lengths[-1] // 2):
        own = slice_axis(given, last, column, column + 1)
        starts = [Literal(start, dtypes.int32) for start in (*[0] * last, column)]
        z = dynamic_update_slice(z, _scaled(add(own, _mirrored(own, lengths)), 0.5), *starts)
    return _unscaled(transform, z)


def _real_part_alone(rewriter: Rewriter, part: Real, result: Array) -> Array | None:
    """The real part of a transform is the transform of its operand's Hermitian part."""
    call = rewriter.producer(result, Cufft)
    if not (call and isinstance(transform := call.primitive.transform, Fft)):
        return None
    (z,), lengths = call.operands, transform.lengths
    # A stored operand would need a kernel before the transform, where it saves one after.
    if rewriter.is_shared(result) or not rewriter.producer(z, MakeComplex):
        return None
    z, last, n = z if transform.inverse else conj(z), z.ndim - 1, lengths[-1]
    negative = [slice_axis(z, last, 0, 1), reverse(slice_axis(z, last, n - n // 2, n), [last])]
    mirrored = _mirrored(concatenate(negative, last), lengths)
    half = _scaled(add(slice_axis(z, last, 0, n // 2 + 1), mirrored), 0.5)
    return _unscaled(InverseRealFft(lengths), half)


LATE_RULES: Rules = ((Real, _real_part_alone),)
RULES: Rules = ((Fft, _complex), (RealFft, _from_real), (InverseRealFft, _to_real))
