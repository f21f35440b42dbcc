"""Changing how a model trains: freezing by path, LoRA and mixed precision."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from fuselet import numpy as jnp
from fuselet import random, tree
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._core.typing import DTypeLike
from fuselet._module import (
    FROZEN,
    changed,
    is_inexact_array,
    is_module,
    map_modules,
    named_leaves,
    trainable,
    without_fields,
)
from fuselet.lax._arguments import as_dtype
from fuselet.layers._linear import Linear, LoRA
from fuselet.layers._parameters import check_sizes

_Model = TypeVar("_Model")


def _matching(paths: Collection[str], patterns: Sequence[str], what: str) -> set[str]:
    """The paths that match a pattern, or lie below one that does. Every pattern must find some."""
    found: set[str] = set()
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise TypeError(located(f'a pattern is a string such as "blocks.*", not {pattern!r}.'))
        own = {x for x in paths if fnmatchcase(x, pattern) or fnmatchcase(x, f"{pattern}.*")}
        if not own:
            examples = list(itertools.islice(paths, 4))
            raise ValueError(located(f"no {what} matches {pattern!r}. Paths look like {examples}."))
        found |= own
    return found


def _with_frozen(model: _Model, patterns: Sequence[str], frozen: bool) -> _Model:
    chosen = _matching(named_leaves(model), patterns, "array") if patterns else None
    left = set(chosen or ())

    def mark(path: str, module: Any) -> Any:
        names = set(getattr(module, FROZEN, ()))
        for name, child in zip(module._layout.names, module._children, strict=True):
            if any(map(is_module, tree.leaves(child, is_leaf=is_module))):
                continue  # Those modules have marked their own fields.
            own = {".".join(filter(None, [path, name, x])) for x in named_leaves(child)}
            if own and (chosen is None or own <= chosen):
                names = names | {name} if frozen else names - {name}
                left.difference_update(own)
        plain = without_fields(module, FROZEN)
        return changed(plain, **{FROZEN: tuple(sorted(names))}) if names else plain

    result = map_modules(mark, model)
    if frozen and chosen is None:
        left = {name for name, learns in named_leaves(trainable(result)).items() if learns}
    if left:
        advice = "Match its whole field, or use optim.masked."
        raise ValueError(located(f"`{min(left)}` is not a module's field by itself. {advice}"))
    return result


def freeze(model: _Model, *patterns: str) -> _Model:
    """A copy whose matching arrays, or all without a pattern, are left alone by `optim`.

    A pattern is a dotted path of `state_dict`, or the start of one, with `*` for any text.

    >>> from fuselet import layers, random
    >>> model = layers.freeze(layers.Linear(4, 2, key=random.key(0)), "weight")
    >>> [name for name, _ in model.named_parameters()]
    ['bias']
    """
    return _with_frozen(model, patterns, True)


def unfreeze(model: _Model, *patterns: str) -> _Model:
    """Undo `freeze` for the matching arrays, or for all without a pattern."""
    return _with_frozen(model, patterns, False)


def add_lora(
    model: _Model, *patterns: str, rank: int = 8, alpha: float | None = None, key: Array
) -> _Model:
    """Freeze a model, and give its matching `Linear` layers, or all of them, a trainable `LoRA`.

    Patterns are as in `freeze`. The adapters are scaled by `alpha / rank`, by default 1, and start
    without effect. The frozen weights may be quantised.
    """
    check_sizes(rank=rank)
    linears: dict[str, Any] = {}
    map_modules(lambda at, x: linears.setdefault(at, x) if isinstance(x, Linear) else x, model)
    chosen = _matching(linears, patterns or ["*"], "Linear")
    numbers = {path: n for n, path in enumerate(linears)}

    def adapted(path: str, layer: Any) -> Any:
        if path not in chosen:
            return layer
        if hasattr(layer, "lora"):
            raise ValueError(located(f"`{path}` has a LoRA already. Call merge_lora first."))
        sizes, own = (layer.in_features, layer.out_features), random.fold_in(key, numbers[path])
        return changed(layer, lora=LoRA(*sizes, rank, alpha, key=own))

    return map_modules(adapted, freeze(model))


def merge_lora(model: _Model) -> _Model:
    """A plain, unfrozen model with each LoRA added to its weight, which is dequantised for that."""

    def merged(_: str, layer: Any) -> Any:
        if not (isinstance(layer, Linear) and hasattr(layer, "lora")):
            return layer
        return changed(without_fields(layer, "lora", "copies"), weight=layer._whole_weight())

    return unfreeze(map_modules(merged, model))


def mixed_precision(model: _Model, dtype: DTypeLike = jnp.bfloat16) -> _Model:
    """A copy that computes in `dtype`, and keeps its trainable weights in at least float32.

    Embeddings return `dtype`, and linear, convolution and recurrent layers cast their inputs to it.
    Frozen weights stay as they are.
    """
    if (dtype := as_dtype(dtype)) not in dtypes.FLOATS - dtypes.BYTE_FLOATS:
        advice = "For FP8, use quant.autocast."
        raise ValueError(located(f"mixed_precision cannot compute in {dtype}. {advice}"))

    def master(x: Any, learns: bool) -> Any:
        return jnp.asarray(x, dtypes.widened(x.dtype)) if learns and is_inexact_array(x) else x

    def marked(_: str, layer: Any) -> Any:
        return changed(layer, compute_dtype=dtype) if layer._sets_precision else layer

    return map_modules(marked, tree.map(master, model, trainable(model)))
