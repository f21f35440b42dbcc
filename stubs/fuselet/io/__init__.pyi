# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Callable
from typing import Any, overload

from fuselet._core.typing import DTypeLike
from fuselet.io._checkpoints import _Model
from fuselet.io._files import PathLike
from fuselet.io._trees import _Tree
from fuselet.layers._gpt import GPT
from fuselet.layers._llama import Llama

@overload
def load(
    path: PathLike, like: None = None, strict: bool = True, *, interleaved: bool = False
) -> dict[str, Any]: ...
@overload
def load(
    path: PathLike, like: _Tree, strict: bool = True, *, interleaved: bool = False
) -> _Tree: ...
def load_checkpoint(
    path: PathLike, model: _Model, opt_state: Any = None, *, interleaved: bool = False
) -> tuple[_Model, Any, dict[str, Any]]:
    """`(model, opt_state, {"epoch": ..., "extra": ...})`, in the structures of the arguments."""

def load_gpt2(folder: PathLike, *, dtype: DTypeLike = ...) -> GPT:
    """`load_pretrained` for a folder that must hold a GPT-2."""

def load_pretrained(
    folder: PathLike, *, dtype: DTypeLike = ..., shardings: Callable[[Any], Any] | None = None
) -> GPT | Llama:
    """The `GPT` or `Llama` in a folder's `config.json` and safetensors files, in inference mode."""

def save(path: PathLike, tree: Any) -> None: ...
def save_checkpoint(
    path: PathLike, model: Any, opt_state: Any = None, epoch: int = 0, extra: Any = None
) -> None:
    """As `save`. `extra` is any nest of dicts, lists and tuples of arrays, numbers and strings."""

def save_pretrained(
    folder: PathLike, model: GPT | Llama, *, dtype: DTypeLike | None = None
) -> None:
    """Write the `config.json` and `model.safetensors` that `transformers` loads."""

__all__ = [
    "load",
    "load_checkpoint",
    "load_gpt2",
    "load_pretrained",
    "save",
    "save_checkpoint",
    "save_pretrained",
]
