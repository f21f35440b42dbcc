"""Checkpoints: a model, its optimiser's state and the training progress, together in one file."""

from __future__ import annotations

import json
import operator
from typing import Any, TypeVar

from fuselet._core import pytree
from fuselet._core.nodes import node_of
from fuselet._core.source import located
from fuselet.io._contents import DamageError
from fuselet.io._files import PathLike, reading
from fuselet.io._trees import ANYTHING, check_names, leaves_by_name, names_in, restore, save

_Model = TypeVar("_Model")
_BAD_OUTLINE = "its description of `extra` is damaged"


def _outline(extra: Any) -> Any:
    """The containers of a tree as JSON can hold them, since nobody passes a `like` for `extra`."""
    if extra is None or node_of(type(extra)) is None:
        return extra is not None
    if type(extra) in (list, tuple):
        return {type(extra).__name__: [_outline(item) for item in extra]}
    if type(extra) is dict and all(isinstance(key, int | str) for key in extra):
        return {"dict": [[key, _outline(item)] for key, item in extra.items()]}
    raise TypeError(
        located(
            "`extra` is made of lists, tuples and dicts with string or integer keys, unlike this "
            f"{type(extra).__name__}. Other trees can be saved with the model, as (model, other)."
        )
    )


def _skeleton(outline: Any) -> Any:
    match outline:
        case {"list": [*items]}:
            return [_skeleton(item) for item in items]
        case {"tuple": [*items]}:
            return tuple(_skeleton(item) for item in items)
        case {"dict": [*items]}:
            return dict(map(_entry, items))
        case bool():
            return ANYTHING if outline else None
    raise DamageError(_BAD_OUTLINE)


def _entry(pair: Any) -> tuple[int | str, Any]:
    match pair:
        case [int() | str() as key, outline]:
            return key, _skeleton(outline)
    raise DamageError(_BAD_OUTLINE)


def save_checkpoint(
    path: PathLike, model: Any, opt_state: Any = None, epoch: int = 0, extra: Any = None
) -> None:
    """As `save`. `extra` is any nest of dicts, lists and tuples of arrays, numbers and strings."""
    outline = json.dumps(_outline(extra))
    # A key such as an enum's member is named as it will be read back: as a string or a number.
    extra = pytree.flatten(_skeleton(json.loads(outline)))[1].unflatten(pytree.flatten(extra)[0])
    place = {"epoch": operator.index(epoch), "extra": extra, "outline": outline}
    save(path, {"model": model, "opt_state": opt_state} | place)


def load_checkpoint(
    path: PathLike, model: _Model, opt_state: Any = None, *, interleaved: bool = False
) -> tuple[_Model, Any, dict[str, Any]]:
    """`(model, opt_state, {"epoch": ..., "extra": ...})`, in the structures of the arguments.

    Without `opt_state`, the optimiser's state is left in the file. `interleaved` is `load`'s.

    >>> import tempfile
    >>> import fuselet.numpy as jnp
    >>> from fuselet import io
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     io.save_checkpoint(f"{folder}/last.npz", jnp.ones(2), epoch=3, extra={"best": 0.5})
    ...     model, _, place = io.load_checkpoint(f"{folder}/last.npz", jnp.zeros(2))
    >>> model.tolist(), place["epoch"], place["extra"]
    ([1.0, 1.0], 3, {'best': 0.5})
    """
    with reading(path) as contents:
        outline = contents.values.get("outline")
        if not isinstance(outline, str):
            raise DamageError("it was not written by save_checkpoint. Read it with io.load")
        try:
            extra = _skeleton(json.loads(outline))
        except (json.JSONDecodeError, RecursionError):
            raise DamageError(_BAD_OUTLINE) from None
        like = {"model": model, "opt_state": opt_state, "epoch": 0, "extra": extra}
        skipped = ("outline", "opt_state") if opt_state is None else ("outline",)
        present = [name for name in names_in(contents) if name.partition(".")[0] not in skipped]
        check_names(leaves_by_name(like), present)
        loaded = restore(contents, like, strict=True, interleaved=interleaved)
    return loaded.pop("model"), loaded.pop("opt_state"), loaded
