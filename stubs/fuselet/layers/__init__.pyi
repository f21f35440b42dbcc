# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Callable, Sequence
from typing import Any

from fuselet._core.array import Array
from fuselet._core.typing import DTypeLike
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
from fuselet.layers._finetuning import _Model
from fuselet.layers._generation import Listener, Prompts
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
from fuselet.layers._linear import Bias, Embedding, Linear, LoRA
from fuselet.layers._llama import Llama, LlamaConfig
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

def add_lora(
    model: _Model, *patterns: str, rank: int = 8, alpha: float | None = None, key: Array
) -> _Model:
    """Freeze a model, and give its matching `Linear` layers, or all of them, a trainable `LoRA`."""

def combine(*trees: _Tree) -> _Tree:
    """The inverse of `partition`: in each place, the first value that is not None."""

def field(*, static: bool = False, trainable: bool = True, **options: Any) -> Any:
    """Declare a field of a module. Other options, such as `default`, are `dataclasses.field`'s."""

def freeze(model: _Model, *patterns: str) -> _Model:
    """A copy whose matching arrays, or all without a pattern, are left alone by `optim`."""

def generate(
    model: Any,
    tokens: Prompts,
    max_new_tokens: int,
    temperature: float = 1.0,
    top_k: int = 0,
    *,
    top_p: float = 1.0,
    stop_tokens: int | Sequence[int] = ...,
    key: Array | None = None,
    page_size: int | None = None,
    cache_dtype: DTypeLike | None = None,
    on_tokens: Listener | None = None,
) -> Any:
    """Each prompt followed by up to `max_new_tokens` more tokens, from one compiled loop."""

def inference_mode(tree: __Tree, value: bool = True) -> __Tree:
    """A copy of a pytree with every module in inference mode, or with `False` in training mode."""

def is_array(value: Any) -> bool:
    """Whether a value is an array, fuselet's or NumPy's."""

def is_inexact_array(value: Any) -> bool:
    """Whether a value is an array of floats or complex numbers, and so can have a gradient."""

def merge_lora(model: _Model) -> _Model:
    """A plain, unfrozen model with each LoRA added to its weight, which is dequantised for that."""

def mixed_precision(model: _Model, dtype: DTypeLike = ...) -> _Model:
    """A copy that computes in `dtype`, and keeps its trainable weights in at least float32."""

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
def unfreeze(model: _Model, *patterns: str) -> _Model:
    """Undo `freeze` for the matching arrays, or for all without a pattern."""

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
    "Llama",
    "LlamaConfig",
    "LoRA",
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
    "add_lora",
    "combine",
    "field",
    "freeze",
    "generate",
    "inference_mode",
    "is_array",
    "is_inexact_array",
    "merge_lora",
    "mixed_precision",
    "partition",
    "trainable",
    "tree_at",
    "unfreeze",
]
