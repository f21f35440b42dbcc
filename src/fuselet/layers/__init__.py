"""Layers: immutable modules that are pytrees, so `jit`, `grad` and `vmap` take them as they are.

Weights are `[out, in]`, images NCHW, and inputs may have any leading batch axes.
"""

from fuselet._module import Module, field, inference_mode, is_array, is_inexact_array, trainable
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
from fuselet.layers._finetuning import add_lora, freeze, merge_lora, mixed_precision, unfreeze
from fuselet.layers._generation import generate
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
from fuselet.layers._multihead import MultiHeadAttention, MultiheadAttention
from fuselet.layers._needs import MakeExtraOutput
from fuselet.layers._normalization import GroupNorm, L2Normalization, LayerNorm, RMSNorm
from fuselet.layers._plain import ConstantScale, Dropout, Flatten, Identity, Quantize, Reshape
from fuselet.layers._recurrent import GRU, LSTM
from fuselet.layers._sequential import AddExtraInput, Lambda, Sequential
from fuselet.layers._state import State, StatefulLayer
from fuselet.layers._surgery import combine, partition, tree_at
from fuselet.layers._transformer import TransformerBlock, TransformerEncoderLayer, TransformerLayer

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
