# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Callable
from typing import Any

from fuselet._module import Module
from fuselet._module import _Tree as __Tree
from fuselet.layers._activations import (
    ELU,
    GEGLU,
    GELU,
    GLU,
    QGEGLU,
    QGELU,
    ClampedSwiGLU,
    LeakyReLU,
    LogSoftmax,
    ReGLU,
    ReLU,
    ScaledClampedQGeGLU,
    ScaledSwiGLU,
    Sigmoid,
    SiLU,
    Softmax,
    SReGLU,
    SReLU,
    SwiGLU,
    Tanh,
)
from fuselet.layers._attention import DotProductAttention, RotaryEmbedding
from fuselet.layers._batch_norm import BatchNorm1d, BatchNorm2d
from fuselet.layers._feed_forward import FeedForward, LayerNormLinear, LayerNormMLP
from fuselet.layers._gpt import GPT, GPTConfig
from fuselet.layers._grouped import GroupedLinear
from fuselet.layers._images import (
    AdaptiveAvgPool2d,
    AvgPool2d,
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose2d,
    MaxPool2d,
    Upsample,
)
from fuselet.layers._kv_cache import KVCache
from fuselet.layers._linear import Bias, Embedding, Linear
from fuselet.layers._multihead import MultiheadAttention
from fuselet.layers._multihead import MultiheadAttention as MultiHeadAttention
from fuselet.layers._needs import MakeExtraOutput
from fuselet.layers._normalization import GroupNorm, L2Normalization, LayerNorm, RMSNorm
from fuselet.layers._plain import ConstantScale, Dropout, Flatten, Identity, Quantize, Reshape
from fuselet.layers._recurrent import GRU, LSTM
from fuselet.layers._sequential import AddExtraInput, Lambda, Sequential
from fuselet.layers._state import State, StatefulLayer
from fuselet.layers._surgery import _Tree
from fuselet.layers._transformer import TransformerBlock, TransformerEncoderLayer, TransformerLayer

def combine(*trees: _Tree) -> _Tree:
    """The inverse of `partition`: in each place, the first value that is not None."""

def field(*, static: bool = False, trainable: bool = True, **options: Any) -> Any:
    """Declare a field of a module. Other options, such as `default`, are `dataclasses.field`'s."""

def inference_mode(tree: __Tree, value: bool = True) -> __Tree:
    """A copy of a pytree with every module in inference mode, or with `False` in training mode."""

def is_array(value: Any) -> bool:
    """Whether a value is an array, fuselet's or NumPy's."""

def is_inexact_array(value: Any) -> bool:
    """Whether a value is an array of floats, and so can have a gradient."""

def partition(tree: _Tree, filter_spec: Any) -> tuple[_Tree, _Tree]:
    """Two trees like `tree`: the leaves that are chosen, and the rest. Each has None for a gap."""

def trainable(tree: Any) -> Any:
    """A pytree like `tree`, with False for the leaves in fields that are not trainable."""

def tree_at(
    where: Callable[[_Tree], Any],
    tree: _Tree,
    replace: Any = ...,
    replace_fn: Callable[[Any], Any] | None = None,
) -> _Tree: ...

__all__ = [
    "ELU",
    "GEGLU",
    "GELU",
    "GLU",
    "GPT",
    "GRU",
    "LSTM",
    "QGEGLU",
    "QGELU",
    "AdaptiveAvgPool2d",
    "AddExtraInput",
    "AvgPool2d",
    "BatchNorm1d",
    "BatchNorm2d",
    "Bias",
    "ClampedSwiGLU",
    "ConstantScale",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose2d",
    "DotProductAttention",
    "Dropout",
    "Embedding",
    "FeedForward",
    "Flatten",
    "GPTConfig",
    "GroupNorm",
    "GroupedLinear",
    "Identity",
    "KVCache",
    "L2Normalization",
    "Lambda",
    "LayerNorm",
    "LayerNormLinear",
    "LayerNormMLP",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MakeExtraOutput",
    "MaxPool2d",
    "Module",
    "MultiHeadAttention",
    "MultiheadAttention",
    "Quantize",
    "RMSNorm",
    "ReGLU",
    "ReLU",
    "Reshape",
    "RotaryEmbedding",
    "SReGLU",
    "SReLU",
    "ScaledClampedQGeGLU",
    "ScaledSwiGLU",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "State",
    "StatefulLayer",
    "SwiGLU",
    "Tanh",
    "TransformerBlock",
    "TransformerEncoderLayer",
    "TransformerLayer",
    "Upsample",
    "combine",
    "field",
    "inference_mode",
    "is_array",
    "is_inexact_array",
    "partition",
    "trainable",
    "tree_at",
]
