# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

from fuselet._core.array import Array
from fuselet._core.choices import ContextExchange
from fuselet._core.mesh import Mesh
from fuselet._core.typing import ArrayLike
from fuselet.layers._overlap import Overlap
from fuselet.layers._parallel import TensorParallel
from fuselet.parallel._models import _Tree
from fuselet.parallel._operations import AllGather, AllReduce, ReduceScatter
from fuselet.parallel._random import RNGTracker

def all_gather(x: ArrayLike, axis_name: Hashable, axis: int = 0) -> Array:
    """The ranks' blocks, joined along `axis`. Its backward pass is `reduce_scatter`."""

def all_gather_matmul(
    x: ArrayLike, w: Any, axis_name: str, overlap: Overlap | None = None
) -> Array:
    """`x @ w.T` for the tokens of all ranks, joined along axis -2. It follows `autocast`."""

def all_reduce(x: ArrayLike, axis_name: Hashable) -> Array:
    """The sum over the ranks. In `shard_map`, a cotangent that they share passes back unchanged."""

def context_parallel(model: _Tree, axis_name: Hashable, comm: ContextExchange = "p2p") -> _Tree:
    """The model with attention over sequences that `shard_sequence` has sharded along an axis."""

def cross_entropy(
    logits: ArrayLike,
    targets: ArrayLike,
    label_smoothing: float = 0.0,
    reduce_loss: bool = False,
    axis_name: Hashable = None,
    ignore_index: int = -100,
) -> Array:
    """`nn.cross_entropy` where each rank has an equal, consecutive slice of the classes' logits."""

def data_parallel(
    step: Callable[..., Any],
    mesh: Mesh | None = None,
    axis_name: str = "data",
    *,
    batch_argnums: int | Sequence[int] = -1,
    shard_state: bool = False,
    donate_argnums: int | Sequence[int] = ...,
) -> Any: ...
def expert_parallel(
    experts: Callable[[Array], Array],
    x: ArrayLike,
    expert_ids: ArrayLike,
    probs: ArrayLike,
    num_experts: int,
    axis_name: Hashable,
    capacity: int | None = None,
) -> Array:
    """Send tokens `x[T, D]` to the ranks of their experts, and mix what comes back by `probs`."""

def fsdp_shardings(tree: Any, mesh: Mesh | None = None, axis_name: str = "data") -> Any:
    """A sharding for each leaf that splits its first axis that the ranks of `axis_name` divide."""

def initialize(
    coordinator_address: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    *,
    timeout: float = 600.0,
) -> None:
    """Join the job that `mpiexec`, `srun` or `torchrun` started. Without one, this does nothing."""

def make_mesh(
    axis_shapes: Sequence[int],
    axis_names: Sequence[str],
    axis_types: Any = None,
    *,
    devices: Any = None,
) -> Mesh:
    """The job's ranks in row-major order, so that the last axis joins the closest ones."""

def matmul_reduce_scatter(
    x: ArrayLike, w: Any, axis_name: str, overlap: Overlap | None = None
) -> Array:
    """This rank's tokens, along axis -2, of `x @ w.T` summed over ranks. It follows `autocast`."""

def partition_specs(tree: _Tree) -> _Tree:
    """A `PartitionSpec` for each leaf of a model, or of its gradients or its optimiser's state."""

def reduce_scatter(x: ArrayLike, axis_name: Hashable, axis: int = 0) -> Array:
    """This rank's block of the sum, along `axis`. Its backward pass is `all_gather`."""

def sequence_positions(length: int, axis_name: Hashable) -> Array:
    """Where this rank's `length` tokens were before `shard_sequence`."""

def shard_map(
    f: Any = None,
    /,
    *,
    out_specs: Any,
    in_specs: Any = None,
    mesh: Mesh | None = None,
    axis_names: Collection[str] = ...,
    check_vma: bool = True,
) -> Any:
    """Run `f` on every rank of a mesh, on the blocks that `in_specs` cut from its arguments."""

def shard_sequence(x: ArrayLike, n: int, axis: int = 1) -> Array:
    """Reorder a sequence so that, of n equal blocks, block r holds chunks r and 2n - 1 - r."""

def tensor_parallel(
    model: _Tree, axis_name: str, *, sequence_parallel: bool = False, overlap: Overlap | None = None
) -> tuple[_Tree, _Tree]:
    """The model with its attention and MLPs split over an axis, and its `partition_specs`."""

def unshard_sequence(x: ArrayLike, n: int, axis: int = 1) -> Array:
    """Undo `shard_sequence`."""

__all__ = [
    "AllGather",
    "AllReduce",
    "Overlap",
    "RNGTracker",
    "ReduceScatter",
    "TensorParallel",
    "all_gather",
    "all_gather_matmul",
    "all_reduce",
    "context_parallel",
    "cross_entropy",
    "data_parallel",
    "expert_parallel",
    "fsdp_shardings",
    "initialize",
    "make_mesh",
    "matmul_reduce_scatter",
    "partition_specs",
    "reduce_scatter",
    "sequence_positions",
    "shard_map",
    "shard_sequence",
    "tensor_parallel",
    "unshard_sequence",
]
