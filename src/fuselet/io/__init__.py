"""Saving and loading pytrees, as `.npz` or `.safetensors` files that other libraries can read.

A save replaces the old file only once the new one is whole. Loading never runs a pickle.
"""

from fuselet.io._checkpoints import load_checkpoint, save_checkpoint
from fuselet.io._pretrained import load_gpt2, load_pretrained, save_pretrained
from fuselet.io._trees import load, save

__all__ = [
    "load",
    "load_checkpoint",
    "load_gpt2",
    "load_pretrained",
    "save",
    "save_checkpoint",
    "save_pretrained",
]
