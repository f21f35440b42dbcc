"""The activation functions of `fuselet.nn` as layers, which hold their options."""

from __future__ import annotations

from dataclasses import KW_ONLY

from fuselet import nn
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet._module import Module, fields_of


class ReLU(Module):
    """`max(x, 0)`."""

    def __call__(self, x: ArrayLike) -> Array:
        return nn.relu(x)


class SReLU(Module):
    """`max(x, 0)**2`."""

    def __call__(self, x: ArrayLike) -> Array:
        return nn.srelu(x)


class LeakyReLU(Module):
    """`x`, times `negative_slope` where it is negative."""

    negative_slope: float = 0.01

    def __call__(self, x: ArrayLike) -> Array:
        return nn.leaky_relu(x, self.negative_slope)


class ELU(Module):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    alpha: float = 1.0

    def __call__(self, x: ArrayLike) -> Array:
        return nn.elu(x, self.alpha)


class GELU(Module):
    """`x` times the normal CDF of `x`. By default it uses the tanh approximation."""

    approximate: bool = True

    def __call__(self, x: ArrayLike) -> Array:
        return nn.gelu(x, self.approximate)


class QGELU(Module):
    """`x * sigmoid(1.702 * x)`."""

    def __call__(self, x: ArrayLike) -> Array:
        return nn.qgelu(x)


class SiLU(Module):
    """`x * sigmoid(x)`."""

    def __call__(self, x: ArrayLike) -> Array:
        return nn.silu(x)


class Sigmoid(Module):
    """`1 / (1 + exp(-x))`."""

    def __call__(self, x: ArrayLike) -> Array:
        return nn.sigmoid(x)


class Tanh(Module):
    """The hyperbolic tangent."""

    def __call__(self, x: ArrayLike) -> Array:
        return nn.tanh(x)


class Softmax(Module):
    """`exp(x)`, scaled to sum to 1 along `axis`."""

    axis: int = -1

    def __call__(self, x: ArrayLike) -> Array:
        return nn.softmax(x, self.axis)


class LogSoftmax(Module):
    """The logarithm of `Softmax`."""

    axis: int = -1

    def __call__(self, x: ArrayLike) -> Array:
        return nn.log_softmax(x, self.axis)


class _Gated(Module):
    _: KW_ONLY
    interleave: int | None = None


class _Clamped(_Gated):
    _: KW_ONLY
    limit: float = 7.0
    alpha: float = 1.702
    linear_offset: float = 1.0


class GLU(_Gated):
    """`sigmoid(a) * b`, for the halves `a` and `b` of the last axis."""

    def __call__(self, x: ArrayLike) -> Array:
        return nn.sigmoid_glu(x, interleave=self.interleave)


class GEGLU(_Gated):
    """`gelu(a) * b`, for the halves `a` and `b` of the last axis."""

    def __call__(self, x: ArrayLike) -> Array:
        return nn.geglu(x, interleave=self.interleave)


class QGEGLU(_Gated):
    """`qgelu(a) * b`, for the halves `a` and `b` of the last axis."""

    def __call__(self, x: ArrayLike) -> Array:
        return nn.qgeglu(x, interleave=self.interleave)


class ReGLU(_Gated):
    """`relu(a) * b`, for the halves `a` and `b` of the last axis."""

    def __call__(self, x: ArrayLike) -> Array:
        return nn.reglu(x, interleave=self.interleave)


class SReGLU(_Gated):
    """`srelu(a) * b`, for the halves `a` and `b` of the last axis."""

    def __call__(self, x: ArrayLike) -> Array:
        return nn.sreglu(x, interleave=self.interleave)


class SwiGLU(_Gated):
    """`silu(a) * b`, for the halves `a` and `b` of the last axis."""

    def __call__(self, x: ArrayLike) -> Array:
        return nn.swiglu(x, interleave=self.interleave)


class ClampedSwiGLU(_Clamped):
    """`nn.clamped_swiglu` as a layer."""

    def __call__(self, x: ArrayLike) -> Array:
        return nn.clamped_swiglu(x, **fields_of(self))


class ScaledSwiGLU(_Gated):
    """`SwiGLU` times `scales[..., None]`, which is an extra input in `Sequential`."""

    def __call__(self, x: ArrayLike, scales: ArrayLike) -> Array:
        return nn.scaled_swiglu(x, scales, interleave=self.interleave)


class ScaledClampedQGeGLU(_Clamped):
    """`ClampedSwiGLU` times `scales[..., None]`, which is an extra input in `Sequential`."""

    def __call__(self, x: ArrayLike, scales: ArrayLike) -> Array:
        return nn.scaled_clamped_qgeglu(x, scales, **fields_of(self))
