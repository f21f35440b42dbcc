"""A norm followed by a linear layer, and the MLPs of a transformer.

They are plain compositions. Under `jit` the compiler fuses biases, activations and quantisation
into the neighbouring kernels.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Generic, Literal, overload

from fuselet import nn, random
from fuselet import numpy as jnp
from fuselet._core.array import Array
from fuselet._core.choices import Activation, Normalization
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._module import Module
from fuselet.layers import _activations as activations
from fuselet.layers._flags import WithBias, WithNormed
from fuselet.layers._linear import Linear
from fuselet.layers._normalization import LayerNorm, RMSNorm
from fuselet.layers._parallel import TensorParallel, split_linear
from fuselet.layers._parameters import check_sizes
from fuselet.layers._plain import Dropout
from fuselet.layers._surgery import tree_at
from fuselet.nn.initializers import Initializer

_NORMS = {"layernorm": LayerNorm, "rmsnorm": RMSNorm}
_PLAIN: dict[str, Callable[..., Module]] = {
    "gelu": activations.GELU,
    "qgelu": activations.QGELU,
    "relu": activations.ReLU,
    "srelu": activations.SReLU,
    "silu": activations.SiLU,
}
_GATED: dict[str, Callable[..., Module]] = {
    "glu": activations.GLU,
    "sigmoid_glu": activations.GLU,
    "geglu": activations.GEGLU,
    "qgeglu": activations.QGEGLU,
    "reglu": activations.ReGLU,
    "sreglu": activations.SReGLU,
    "swiglu": activations.SwiGLU,
    "clamped_swiglu": activations.ClampedSwiGLU,
}


def norm_named(
    name: str, size: int, eps: float, zero_centered_gamma: bool, dtype: DTypeLike
) -> LayerNorm | RMSNorm:
    one_of("a layer", "normalization", name, Normalization)
    check_sizes(size=size)
    norm: LayerNorm | RMSNorm = _NORMS[name](
        size, eps, zero_centered_gamma=zero_centered_gamma, dtype=dtype
    )
    return norm


def projection(
    inputs: int, outputs: int, use_bias: bool, weight_init: Initializer | None, **options: Any
) -> Linear[Any]:
    """A `Linear` with Transformer Engine's initialisation: N(0, 0.023²), and a bias of zero."""
    weight_init = weight_init or nn.initializers.normal(0.023)
    linear = Linear(inputs, outputs, use_bias, weight_init=weight_init, **options)
    return tree_at(lambda m: m.bias, linear, replace_fn=jnp.zeros_like) if use_bias else linear


def _activation(name: str, options: Mapping[str, Any] | None) -> tuple[Any, int]:
    """The layer of an activation, and how many inputs it takes for each output."""
    one_of("a layer", "activation", name, Activation)
    try:
        return (_PLAIN | _GATED)[name](**(options or {})), 2 if name in _GATED else 1
    except TypeError as error:
        raise TypeError(located(f"activation_params do not suit {name!r}: {error}.")) from None


def split_mlp(fields: Mapping[str, Any], parallel: TensorParallel) -> dict[str, Any]:
    """The fields of an MLP that change when its hidden units are sharded over ranks."""
    up, down = fields["up"], fields["down"]
    run = getattr(fields["activation"], "interleave", None)
    halves = (1, 1) if up.out_features > down.in_features and not run else ()
    return {
        "up": split_linear(up, parallel, "column", *halves),
        "down": split_linear(down, parallel, "row"),
    }


def _followed_by(result: Any, last: Array) -> tuple[Any, ...]:
    return (*result, last) if isinstance(result, tuple) else (result, last)


class LayerNormLinear(Module, Generic[WithBias, WithNormed]):
    """`linear(norm(x))`, where `normalization` is `"layernorm"` or `"rmsnorm"`.

    The result is `y`, followed by the bias with `return_bias`, and then by `norm(x)` with
    `return_layernorm_output`.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        eps: float = 1e-5,
        use_bias: bool = True,
        *,
        normalization: Normalization = "layernorm",
        zero_centered_gamma: bool = False,
        return_layernorm_output: WithNormed = False,  # type: ignore[assignment]
        weight_init: Initializer | None = None,
        return_bias: WithBias = False,  # type: ignore[assignment]
        split: Mapping[str, int] | None = None,
        parallel: TensorParallel | None = None,
        dtype: DTypeLike = jnp.float32,
        key: Array,
    ) -> None:
        options = {"return_bias": return_bias, "split": split, "dtype": dtype, "key": key}
        self.norm = norm_named(normalization, in_features, eps, zero_centered_gamma, dtype)
        self.linear = projection(
            in_features, out_features, use_bias, weight_init, parallel=parallel, **options
        )
        self.return_layernorm_output: bool = return_layernorm_output

    @overload
    def __call__(self: LayerNormLinear[Literal[False], Literal[False]], x: ArrayLike) -> Array: ...
    @overload
    def __call__(self, x: ArrayLike) -> Any: ...
    def __call__(self, x: ArrayLike) -> Any:
        normed = self.norm(x)
        y = self.linear(normed)
        return _followed_by(y, normed) if self.return_layernorm_output else y


class LayerNormMLP(Module, Generic[WithBias, WithNormed]):
    """`down(activation(up(norm(x))))`. It returns the same extras as `LayerNormLinear`.

    `activation` names a function of `nn`, such as `"gelu"` or `"swiglu"`, and `activation_params`
    holds its options. A gated one doubles the width of `up`. `output_init` initialises `down`.
    """

    def __init__(
        self,
        hidden_size: int,
        ffn_hidden_size: int,
        eps: float = 1e-5,
        use_bias: bool = True,
        *,
        activation: Activation = "gelu",
        activation_params: Mapping[str, Any] | None = None,
        normalization: Normalization = "layernorm",
        zero_centered_gamma: bool = False,
        return_layernorm_output: WithNormed = False,  # type: ignore[assignment]
        weight_init: Initializer | None = None,
        output_init: Initializer | None = None,
        return_bias: WithBias = False,  # type: ignore[assignment]
        parallel: TensorParallel | None = None,
        dtype: DTypeLike = jnp.float32,
        key: Array,
    ) -> None:
        check_sizes(hidden_size=hidden_size, ffn_hidden_size=ffn_hidden_size)
        first, second = random.split(key)
        function, halves = _activation(activation, activation_params)
        self.norm = norm_named(normalization, hidden_size, eps, zero_centered_gamma, dtype)
        self.up = projection(
            hidden_size, halves * ffn_hidden_size, use_bias, weight_init, dtype=dtype, key=first
        )
        self.activation = function
        options = {"return_bias": return_bias, "dtype": dtype, "key": second}
        self.down = projection(ffn_hidden_size, hidden_size, use_bias, output_init, **options)
        if parallel is not None:
            vars(self).update(split_mlp(vars(self), parallel))
        self.return_layernorm_output: bool = return_layernorm_output

    @overload
    def __call__(self: LayerNormMLP[Literal[False], Literal[False]], x: ArrayLike) -> Array: ...
    @overload
    def __call__(self, x: ArrayLike) -> Any: ...
    def __call__(self, x: ArrayLike) -> Any:
        normed = self.norm(x)
        y = self.down(self.activation(self.up(normed)))
        return _followed_by(y, normed) if self.return_layernorm_output else y


class FeedForward(Module):
    """`down(dropout(activation(up(x))))`, with the activations of `LayerNormMLP`."""

    def __init__(
        self,
        d_model: int,
        d_ff: int,
        dropout: float = 0.0,
        activation: Activation = "gelu",
        *,
        dtype: DTypeLike = jnp.float32,
        key: Array,
    ) -> None:
        first, second = random.split(key)
        function, halves = _activation(activation, None)
        self.up = Linear(d_model, halves * d_ff, dtype=dtype, key=first)
        self.activation, self.dropout = function, Dropout(dropout)
        self.down = Linear(d_ff, d_model, dtype=dtype, key=second)

    def __call__(self, x: ArrayLike, *, key: Array | None = None) -> Array:
        return self.down(self.dropout(self.activation(self.up(x)), key=key))
