"""Recipes: which format each tensor of a linear layer takes in each of its three GEMMs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar, Literal

from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.dtypes import DType
from fuselet._core.source import located
from fuselet._formats import Block
from fuselet.quant._array import Quantizer
from fuselet.quant._quantizers import (
    Float8BlockQuantizer,
    Float8CurrentScalingQuantizer,
    Float8Quantizer,
    MXFP8Quantizer,
    NVFP4Quantizer,
    checked_block,
)

Format = Literal["hybrid", "e4m3"]


class Role(IntEnum):
    """The tensors of a linear layer, in the order of a `ScalingState`'s entries."""

    X = 0
    WEIGHT = 1
    GRAD = 2


@dataclass(frozen=True)
class Recipe:
    """The base of the recipes, which are frozen and hashable."""

    fast_forward: ClassVar[bool] = False  # Whether the forward GEMM uses FP8's fast accumulation.

    def quantizer(self, role: Role, wgrad: bool = False) -> Quantizer | None:
        """A tensor's format; with `wgrad`, in the GEMM that gives the weight's gradient."""
        raise NotImplementedError

    @property
    def _needs_key(self) -> bool:
        return any(getattr(self.quantizer(role), "stochastic_rounding", False) for role in Role)

    @property
    def _needs_history(self) -> bool:
        return any(isinstance(self.quantizer(role), Float8Quantizer) for role in Role)


def without_history(recipe: Recipe, role: Role) -> Quantizer | None:
    """A tensor's format where there is no amax history, so that current scaling is used."""
    quantizer = recipe.quantizer(role)
    if isinstance(quantizer, Float8Quantizer):
        return Float8CurrentScalingQuantizer(quantizer.dtype)
    return quantizer


def _fp8_dtype(fp8_format: str, role: Role) -> DType:
    if fp8_format not in ("hybrid", "e4m3"):
        reason = " No GPU multiplies e5m2 by e5m2." if fp8_format == "e5m2" else ""
        raise ValueError(
            located(f'`fp8_format` is "hybrid" or "e4m3", not {fp8_format!r}.{reason}')
        )
    wide_range = fp8_format == "hybrid" and role is Role.GRAD
    return dtypes.float8_e5m2 if wide_range else dtypes.float8_e4m3fn


@dataclass(frozen=True)
class DelayedScaling(Recipe):
    """One scale per tensor, from the amaxes of earlier steps. It needs `init_state`.

    `amax_compute_algo` may be a function of the history, and `scaling_factor_compute_algo` one of
    (amax, old multiplier, largest value, recipe) that gives the next multiplier. With `fp8_dpa`,
    `quant.attention` and the attention layers run in FP8 too, scaled by the step's own amaxes.
    """

    margin: int = 0
    fp8_format: Format = "hybrid"
    amax_history_len: int = 1024
    amax_compute_algo: Literal["max", "most_recent"] | Callable[[Array], Array] = "max"
    scaling_factor_compute_algo: Callable[..., Array] | None = None
    reduce_amax: bool = True
    fp8_dpa: bool = False
    fast_forward = True

    def __post_init__(self) -> None:
        self.quantizer(Role.X)
        length, algorithm = self.amax_history_len, self.amax_compute_algo
        if not isinstance(length, int) or length < 1:
            raise ValueError(located(f"`amax_history_len` must be at least 1, not {length!r}."))
        if not callable(algorithm) and algorithm not in ("max", "most_recent"):
            allowed = '"max", "most_recent" or a function'
            raise ValueError(located(f"`amax_compute_algo` is {allowed}, not {algorithm!r}."))

    def quantizer(self, role: Role, wgrad: bool = False) -> Float8Quantizer:
        return Float8Quantizer(_fp8_dtype(self.fp8_format, role))


@dataclass(frozen=True)
class Float8CurrentScaling(Recipe):
    """One scale per tensor, from its own amax. "hybrid" is e4m3, with e5m2 for gradients.

    With `fp8_dpa`, `quant.attention` and the attention layers run in FP8 too.
    """

    fp8_format: Format = "hybrid"
    pow2_scale: bool = False
    fp8_dpa: bool = False
    fast_forward = True

    def __post_init__(self) -> None:
        self.quantizer(Role.X)

    def quantizer(self, role: Role, wgrad: bool = False) -> Quantizer:
        return Float8CurrentScalingQuantizer(_fp8_dtype(self.fp8_format, role), self.pow2_scale)


@dataclass(frozen=True)
class Float8BlockScaling(Recipe):
    """A float32 scale for each block. Only one of the three tensors may have square blocks."""

    fp8_format: Format = "e4m3"
    x_block: Block = (1, 128)
    w_block: Block = (128, 128)
    grad_block: Block = (1, 128)
    pow2_scale: bool = True

    def __post_init__(self) -> None:
        names = ("x_block", "w_block", "grad_block")
        for name in names:
            object.__setattr__(self, name, checked_block(name, getattr(self, name)))
        if len(tall := [name for name in names if getattr(self, name)[0] > 1]) > 1:
            problem = "no GPU multiplies two operands with blocks of several rows"
            raise ValueError(located(f"{problem}: make `{tall[0]}` or `{tall[1]}` (1, 128)."))
        self.quantizer(Role.X)

    def quantizer(self, role: Role, wgrad: bool = False) -> Quantizer:
        block = (self.x_block, self.w_block, self.grad_block)[role]
        return Float8BlockQuantizer(_fp8_dtype(self.fp8_format, role), block, self.pow2_scale)


@dataclass(frozen=True)
class MXFP8BlockScaling(Recipe):
    """A power of two for each 32 values along the contracted axis."""

    fp8_format: Format = "e4m3"

    def __post_init__(self) -> None:
        self.quantizer(Role.X)

    def quantizer(self, role: Role, wgrad: bool = False) -> Quantizer:
        return MXFP8Quantizer(_fp8_dtype(self.fp8_format, role))


@dataclass(frozen=True)
class NVFP4BlockScaling(Recipe):
    """FP4 in blocks of 16. Rounding gradients stochastically needs `init_state` and a key.

    `rht` rotates both operands of the weight's gradient. `weights_2d` scales weights by tiles, so
    that the forward and backward GEMMs see the same values.
    """

    rht: bool = True
    stochastic_rounding: bool = True
    weights_2d: bool = True

    def quantizer(self, role: Role, wgrad: bool = False) -> Quantizer:
        if role is Role.WEIGHT:
            return NVFP4Quantizer((16, 16) if self.weights_2d else (1, 16))
        stochastic = self.stochastic_rounding and role is Role.GRAD
        return NVFP4Quantizer(rht=self.rht and wgrad, stochastic_rounding=stochastic)


@dataclass(frozen=True)
class CustomRecipe(Recipe):
    """A quantiser for each tensor. None leaves that tensor as it is."""

    x: Quantizer | None = None
    weight: Quantizer | None = None
    grad: Quantizer | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, Quantizer | None):
                raise TypeError(located(f"`{name}` must be a Quantizer or None, not {value!r}."))

    def quantizer(self, role: Role, wgrad: bool = False) -> Quantizer | None:
        return (self.x, self.weight, self.grad)[role]
