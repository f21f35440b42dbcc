"""Training on several devices, with one process for each: NCCL between GPUs, MPI between CPUs."""

from fuselet._api.shard_map import make_mesh, shard_map
from fuselet.layers._overlap import Overlap, all_gather_matmul, matmul_reduce_scatter
from fuselet.layers._parallel import TensorParallel
from fuselet.nn._attention_context import sequence_positions, shard_sequence, unshard_sequence
from fuselet.parallel._data import data_parallel, fsdp_shardings
from fuselet.parallel._experts import expert_parallel
from fuselet.parallel._launch import initialize
from fuselet.parallel._loss import cross_entropy
from fuselet.parallel._models import context_parallel, partition_specs, tensor_parallel
from fuselet.parallel._operations import (
    AllGather,
    AllReduce,
    ReduceScatter,
    all_gather,
    all_reduce,
    reduce_scatter,
)
from fuselet.parallel._random import RNGTracker

__all__ = [
    "AllGather", "AllReduce", "Overlap", "RNGTracker", "ReduceScatter", "TensorParallel",
    "all_gather", "all_gather_matmul", "all_reduce", "context_parallel", "cross_entropy",
    "data_parallel", "expert_parallel", "fsdp_shardings", "initialize", "make_mesh",
    "matmul_reduce_scatter", "partition_specs", "reduce_scatter", "sequence_positions", "shard_map",
    "shard_sequence", "tensor_parallel", "unshard_sequence",
]  # fmt: skip
