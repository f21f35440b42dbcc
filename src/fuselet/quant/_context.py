"""Which formats a device supports, and the context managers that choose a recipe."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from fuselet._api.options import checked_device
from fuselet._core import config
from fuselet._core.device import Device, default_device
from fuselet._core.source import located
from fuselet.quant._plain_matmuls import Marker
from fuselet.quant._recipes import Float8CurrentScaling, MXFP8BlockScaling, Recipe

_Capability = tuple[int, int]


def _capability(device: Device | None) -> _Capability | None:
    target = getattr(checked_device(device) or default_device(), "target", None)
    return target.capability if target else None


def _answer(
    name: str, least: _Capability, below: int, return_reason: bool, device: Device | None
) -> Any:
    found, reason = _capability(device), ""
    if found is None:
        reason = f"{name} is emulated on the CPU."
    elif found < least or found[0] >= below:
        needed = f"{least[0]}.{least[1]} or later" + (f", below {below}.0" if below < 99 else "")
        reason = f"{name} needs compute capability {needed}, not {found[0]}.{found[1]}."
    elif least >= (10, 0) and not config.context().blackwell_formats:
        reason = f'{name} is emulated unless config.update("blackwell_formats", True) is called.'
    return (not reason, reason) if return_reason else not reason


def is_bf16_available(return_reason: bool = False, *, device: Device | None = None) -> Any:
    """Whether tensor cores multiply bfloat16; with `return_reason`, also why not."""
    return _answer("bfloat16", (8, 0), 99, return_reason, device)


def is_fp8_available(return_reason: bool = False, *, device: Device | None = None) -> Any:
    """Whether tensor cores multiply FP8 with one scale; with `return_reason`, also why not."""
    return _answer("FP8", (8, 9), 99, return_reason, device)


def is_fp8_block_scaling_available(
    return_reason: bool = False, *, device: Device | None = None
) -> Any:
    """Whether tensor cores multiply FP8 blocks of 128; with `return_reason`, also why not."""
    return _answer("FP8 block scaling", (9, 0), 10, return_reason, device)


def is_mxfp8_available(return_reason: bool = False, *, device: Device | None = None) -> Any:
    """Whether tensor cores multiply MXFP8; with `return_reason`, also why not."""
    return _answer("MXFP8", (10, 0), 12, return_reason, device)


def is_nvfp4_available(return_reason: bool = False, *, device: Device | None = None) -> Any:
    """Whether tensor cores multiply NVFP4; with `return_reason`, also why not."""
    return _answer("NVFP4", (10, 0), 99, return_reason, device)


def get_default_recipe(device: Device | None = None) -> Recipe:
    """MXFP8 where it is native, and otherwise current scaling, which needs no state."""
    return MXFP8BlockScaling() if is_mxfp8_available(device=device) else Float8CurrentScaling()


def checked_recipe(recipe: Recipe | None) -> Recipe:
    if recipe is not None and not isinstance(recipe, Recipe):
        example = "such as quant.Float8CurrentScaling()"
        raise TypeError(located(f"`recipe` must be a recipe, {example}, not {recipe!r}."))
    return recipe or get_default_recipe()


class Autocast(NamedTuple):
    """The part of the trace context that quantised layers read."""

    recipe: Recipe | None = None
    amax_axis_name: Hashable = None
    calibrating: bool = False
    advancing: bool = False  # Whether amaxes update the states directly, without being summed.
    initial: Recipe | None = None  # The recipe that quantises newly created weights.
    fp8_attention: bool = False  # Read by `nn.attention`, and set only by `quant.attention`.
    matmuls: Marker | None = None  # Read by `@`, `einsum` and `dot_general`.


def current() -> Autocast:
    return config.context().quantization or Autocast()


@contextmanager
def changed(**changes: Any) -> Iterator[None]:
    settings = current()._replace(**changes)
    with config.override(quantization=None if settings == Autocast() else settings):
        yield


@contextmanager
def autocast(
    recipe: Recipe | None = None,
    *,
    enabled: bool = True,
    amax_axis_name: Hashable = None,
    matmuls: bool = False,
) -> Iterator[None]:
    """Run `quant.linear` and its layers in FP8 or FP4. It can be nested, or used as a decorator.

    It is read while tracing, and `jit` keeps one program for each recipe. The backward pass follows
    the recipe that its forward pass saw. Amaxes are shared over the axis `amax_axis_name`.

    With `matmuls`, so does every large product of activations and weights that is written as `@`,
    `einsum` or `dot_general`, except for output heads. `profiler.explain` lists the choices.
    """
    recipe = checked_recipe(recipe) if enabled else None
    marker = Marker(recipe) if recipe and matmuls else None
    with changed(recipe=recipe, amax_axis_name=amax_axis_name, matmuls=marker):
        yield


def autocast_process() -> None:
    """Make `autocast` with `matmuls` every thread's default, for `python -m fuselet --fp8`."""
    recipe = Float8CurrentScaling()
    config.update(quantization=Autocast(recipe, matmuls=Marker(recipe)))


@contextmanager
def quantized_model_init(recipe: Recipe | None = None, *, enabled: bool = True) -> Iterator[None]:
    """Quantise each linear layer's weight on creation, so no full-precision model is ever held."""
    with changed(initial=checked_recipe(recipe) if enabled else None):
        yield
