"""Converting an existing model to tensor parallelism or context parallelism."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from fuselet._core import pytree
from fuselet._core.choices import ContextExchange
from fuselet._core.mesh import PartitionSpec
from fuselet._core.source import located
from fuselet._module import changed, fields_of
from fuselet.layers._attention import DotProductAttention
from fuselet.layers._feed_forward import FeedForward, LayerNormMLP, split_mlp
from fuselet.layers._grouped import GroupedLinear
from fuselet.layers._linear import Linear
from fuselet.layers._multihead import MultiheadAttention, split_heads
from fuselet.layers._overlap import Overlap
from fuselet.layers._parallel import TensorParallel
from fuselet.nn._attention_context import check_context

_Tree = TypeVar("_Tree")


def _with_layers(model: _Tree, kinds: Any, change: Callable[[Any], Any]) -> _Tree:
    def is_layer(node: Any) -> bool:
        return isinstance(node, kinds)

    if not any(map(is_layer, pytree.flatten(model, is_layer)[0])):
        names = " or ".join(kind.__name__ for kind in kinds)
        raise ValueError(located(f"this model has nothing to split: it holds no {names}."))
    return pytree.tree_map(lambda x: change(x) if is_layer(x) else x, model, is_leaf=is_layer)


def tensor_parallel(
    model: _Tree,
    axis_name: str,
    *,
    sequence_parallel: bool = False,
    overlap: Overlap | None = None,
) -> tuple[_Tree, _Tree]:
    """The model with its attention and MLPs split over an axis, and its `partition_specs`.

    The weights stay whole until `shard_map` or `device_put` shards them by those specs. The rows of
    fused weights such as QKV are interleaved, in an order that suits any number of ranks.

    >>> from fuselet import layers, parallel, random
    >>> mlp = layers.LayerNormMLP(8, 32, key=random.key(0))
    >>> mlp, specs = parallel.tensor_parallel(mlp, "model")
    >>> tuple(specs.up.weight), tuple(specs.down.weight)
    (('model',), (None, 'model'))
    """
    parallel = TensorParallel(axis_name, "column", sequence_parallel, overlap)

    def split(layer: Any) -> Any:
        how = split_heads if isinstance(layer, MultiheadAttention) else split_mlp
        return changed(layer, **how(fields_of(layer), parallel))

    model = _with_layers(model, (MultiheadAttention, LayerNormMLP, FeedForward), split)
    return model, partition_specs(model)


def partition_specs(tree: _Tree) -> _Tree:
    """A `PartitionSpec` for each leaf of a model, or of its gradients or its optimiser's state."""

    def is_layer(node: Any) -> bool:
        return isinstance(node, Linear | GroupedLinear | DotProductAttention)

    def specs(node: Any) -> Any:
        cuts: dict[str, PartitionSpec] = {}
        if isinstance(node, Linear | GroupedLinear) and (
            parallel := getattr(node, "parallel", None)
        ):
            groups = [None] * isinstance(node, GroupedLinear)
            outputs = PartitionSpec(*groups, parallel.axis_name)
            inputs = PartitionSpec(*groups, None, parallel.axis_name)
            is_column = parallel.mode == "column"
            cuts = {"weight": outputs, "bias": outputs} if is_column else {"weight": inputs}
        elif isinstance(node, DotProductAttention) and hasattr(node, "head_axis"):
            cuts = {"sinks": PartitionSpec(node.head_axis)}
        leaves, structure = pytree.flatten_with_path(node)
        names = (path[0].name if path else None for path, _ in leaves)
        return structure.unflatten([cuts.get(str(name), PartitionSpec()) for name in names])

    return pytree.tree_map(specs, tree, is_leaf=is_layer)


def context_parallel(model: _Tree, axis_name: Hashable, comm: ContextExchange = "p2p") -> _Tree:
    """The model with attention over sequences that `shard_sequence` has sharded along an axis.

    `comm` is `nn.attention`'s `context_comm`.
    """
    check_context(axis_name, comm)
    context = axis_name, comm
    return _with_layers(model, (DotProductAttention,), lambda x: changed(x, context=context))
