# Generated from the source by `make stubs`. Do not edit.
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, overload

import numpy as np

from fuselet import ad_checkpoint as ad_checkpoint
from fuselet import checkpoint_policies as checkpoint_policies
from fuselet import compat as compat
from fuselet import config as config
from fuselet import core as core
from fuselet import cuda as cuda
from fuselet import custom_batching as custom_batching
from fuselet import custom_derivatives as custom_derivatives
from fuselet import data as data
from fuselet import debug as debug
from fuselet import distributed as distributed
from fuselet import dlpack as dlpack
from fuselet import dtypes as dtypes
from fuselet import errors as errors
from fuselet import example_libraries as example_libraries
from fuselet import experimental as experimental
from fuselet import flatten_util as flatten_util
from fuselet import fusion as fusion
from fuselet import image as image
from fuselet import io as io
from fuselet import lax as lax
from fuselet import layers as layers
from fuselet import moe as moe
from fuselet import nn as nn
from fuselet import numpy as numpy
from fuselet import ops as ops
from fuselet import optim as optim
from fuselet import parallel as parallel
from fuselet import profiler as profiler
from fuselet import quant as quant
from fuselet import random as random
from fuselet import scipy as scipy
from fuselet import sharding as sharding
from fuselet import stages as stages
from fuselet import test_util as test_util
from fuselet import tree as tree
from fuselet import tree_util as tree_util
from fuselet import typing as typing
from fuselet._api.abstract import ShapedArray, ShapeDtypeStruct
from fuselet._api.autodiff import Pullback, Pushforward
from fuselet._api.checkpoint import _Parameters, _Result
from fuselet._api.constraints import _Tree as __Tree
from fuselet._api.constraints import set_mesh
from fuselet._api.custom import custom_jvp, custom_vjp
from fuselet._api.gradients import _P, Argnums
from fuselet._api.jit import _P as __P
from fuselet._api.jit import _R, Jitted
from fuselet._api.scopes import (
    _Function,
    check_tracer_leaks,
    debug_bounds,
    debug_infs,
    debug_nans,
    default_device,
    default_matmul_precision,
    default_prng_impl,
    disable_jit,
    enable_checks,
    enable_x64,
    ensure_compile_time_eval,
    legacy_prng_key,
    log_compiles,
    named_scope,
    numpy_dtype_promotion,
    numpy_rank_promotion,
    threefry_partitionable,
    transfer_guard,
)
from fuselet._api.transfer import _Tree
from fuselet._api.vmap import _Function as __Function
from fuselet._control.checkpoint import Policy
from fuselet._core.array import Array, Shard
from fuselet._core.device import Device
from fuselet._core.dtypes import float0
from fuselet._core.mesh import Mesh, NamedSharding
from fuselet._core.mesh import PartitionSpec as P
from fuselet._core.sharding import Index, Sharding
from fuselet._core.types import Shape
from fuselet._core.typing import ArrayLike

def block_until_ready(x: _Tree) -> _Tree:
    """Wait until the arrays of a tree have been computed, and return the tree."""

def checking_leaks() -> AbstractContextManager[None]:
    """The same as `check_tracer_leaks(True)`."""

def checkpoint(
    fun: Callable[_Parameters, _Result],
    *,
    prevent_cse: bool | Sequence[bool] = True,
    policy: Policy | None = None,
    static_argnums: int | Sequence[int] = ...,
    static_argnames: str | Iterable[str] = ...,
) -> Callable[_Parameters, _Result]:
    """Make `fun` compute its intermediate values again in the backward pass, and not keep them."""

def clear_caches() -> None:
    """Forget every traced and compiled function of this process. The disk cache stays."""

def closure_convert(
    fun: Callable[..., Any], *example_args: Any
) -> tuple[Callable[..., Any], list[Array]]:
    """A function that takes the traced floats that `fun` closes over as its last arguments."""

def copy_to_host_async(x: _Tree) -> _Tree:
    """Call the method of that name on each array of a tree, and return the tree."""

def custom_gradient(fun: Callable[..., Any]) -> custom_vjp[Any]:
    """A `custom_vjp` from a function that returns its result and a function for its pullback."""

def default_backend() -> str:
    """The platform of the default device: "cpu" or "gpu"."""

def device_count(backend: str | None = None) -> int:
    """How many devices a backend has. In a job of several processes, each has one."""

@overload
def device_get(x: Array) -> np.ndarray:
    """The same tree, with NumPy arrays in place of arrays. Keys stay as they are."""

@overload
def device_get(x: Any) -> Any:
    """The same tree, with NumPy arrays in place of arrays. Keys stay as they are."""

@overload
def device_put(
    x: ArrayLike, device: Any = None, *, src: Any = None, donate: Any = False, may_alias: Any = None
) -> Array:
    """Put the leaves of a tree on a device, as arrays. NumPy arrays are always copied."""

@overload
def device_put(
    x: Any, device: Any = None, *, src: Any = None, donate: Any = False, may_alias: Any = None
) -> Any:
    """Put the leaves of a tree on a device, as arrays. NumPy arrays are always copied."""

def devices(backend: str | None = None) -> list[Device]:
    """The devices of a backend, "cpu" or "gpu"; by default, those of the default backend."""

def effects_barrier() -> None:
    """Wait until the callbacks and prints that were queued have run."""

def eval_shape(fun: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The results of a call as `ShapeDtypeStruct`s, without computing anything."""

def fwd_and_bwd(
    fun: Callable[..., Any],
    argnums: int | Sequence[int],
    has_aux: bool = False,
    jitted: bool = True,
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The two passes of `vjp` as functions of their own."""

@overload
def grad(
    fun: Callable[_P, tuple[Any, _R]],
    argnums: Argnums = 0,
    *,
    has_aux: Literal[True],
    holomorphic: bool = False,
    allow_int: bool = False,
    reduce_axes: Sequence[Any] = ...,
) -> Callable[_P, tuple[Any, _R]]:
    """Make a function that returns the gradient of a scalar function."""

@overload
def grad(
    fun: Callable[_P, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    reduce_axes: Sequence[Any] = ...,
) -> Callable[_P, Any]:
    """Make a function that returns the gradient of a scalar function."""

def hessian(
    fun: Callable[_P, Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[_P, Any]:
    """Make a function that returns the second derivatives of `fun`: `jacfwd` of `jacrev`."""

def jacfwd(
    fun: Callable[_P, Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[_P, Any]:
    """Make a function that returns the Jacobian of `fun` by forward mode, best for few inputs."""

def jacobian(
    fun: Callable[_P, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[_P, Any]:
    """As `jacfwd`, by reverse mode, which is best for few outputs."""

def jacrev(
    fun: Callable[_P, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[_P, Any]:
    """As `jacfwd`, by reverse mode, which is best for few outputs."""

@overload
def jit(
    fun: Callable[__P, _R],
    /,
    *,
    in_shardings: Any = None,
    out_shardings: Any = None,
    static_argnums: int | Iterable[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    donate_argnums: int | Iterable[int] | None = None,
    donate_argnames: str | Iterable[str] | None = None,
    keep_unused: bool = False,
    device: Device | None = None,
    backend: str | None = None,
    inline: bool = False,
    compiler_options: dict[str, Any] | None = None,
) -> Jitted[__P, _R]:
    """Compile a function of arrays and pytrees into a few fused kernels."""

@overload
def jit(
    *,
    in_shardings: Any = None,
    out_shardings: Any = None,
    static_argnums: int | Iterable[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    donate_argnums: int | Iterable[int] | None = None,
    donate_argnames: str | Iterable[str] | None = None,
    keep_unused: bool = False,
    device: Device | None = None,
    backend: str | None = None,
    inline: bool = False,
    compiler_options: dict[str, Any] | None = None,
) -> Callable[[Callable[__P, _R]], Jitted[__P, _R]]:
    """Compile a function of arrays and pytrees into a few fused kernels."""

@overload
def jvp(
    fun: Callable[..., Any], primals: Any, tangents: Any, has_aux: Literal[False] = False
) -> tuple[Any, Any]:
    """`fun(*primals)`, and its derivative in the direction of `tangents`."""

@overload
def jvp(
    fun: Callable[..., Any], primals: Any, tangents: Any, has_aux: Literal[True]
) -> tuple[Any, Any, Any]:
    """`fun(*primals)`, and its derivative in the direction of `tangents`."""

@overload
def jvp(fun: Callable[..., Any], primals: Any, tangents: Any, has_aux: bool = False) -> Any:
    """`fun(*primals)`, and its derivative in the direction of `tangents`."""

def linear_transpose(
    fun: Callable[..., Any], *primals: Any, reduce_axes: Sequence[Any] = ...
) -> Callable[[Any], Any]:
    """The transpose of a linear function. Only the shapes and dtypes of `primals` are used."""

@overload
def linearize(
    fun: Callable[..., Any], *primals: Any, has_aux: Literal[False] = False
) -> tuple[Any, Pushforward]:
    """`fun(*primals)`, and a function that gives `jvp`'s tangents without running `fun` again."""

@overload
def linearize(
    fun: Callable[..., Any], *primals: Any, has_aux: Literal[True]
) -> tuple[Any, Pushforward, Any]:
    """`fun(*primals)`, and a function that gives `jvp`'s tangents without running `fun` again."""

@overload
def linearize(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """`fun(*primals)`, and a function that gives `jvp`'s tangents without running `fun` again."""

def live_arrays(platform: str | None = None) -> list[Array]:
    """The arrays that hold memory on a backend, which by default is the default one."""

def local_device_count(backend: str | None = None) -> int:
    """How many devices a backend has in this process."""

def local_devices(
    process_index: int | None = None, backend: str | None = None, host_id: int | None = None
) -> list[Device]:
    """The devices of a process, by default this one. In a job of several ranks, each has one."""

def make_array_from_callback(
    shape: Shape, sharding: Sharding, data_callback: Callable[[Index], Any], dtype: Any = None
) -> Array:
    """An array of the whole `shape`. The callback takes slices, and gives this rank's block."""

def make_array_from_process_local_data(
    sharding: Sharding, local_data: Any, global_shape: Shape | None = None
) -> Array:
    """An array from this rank's block. Along an axis that has its `global_shape`, it is whole."""

def make_array_from_single_device_arrays(
    shape: Shape, sharding: Sharding, arrays: Sequence[Any], *, dtype: Any = None
) -> Array:
    """An array of the whole `shape`, from a list that holds only this rank's block."""

def make_jaxpr(
    fun: Callable[..., Any],
    static_argnums: int | Iterable[int] = ...,
    axis_env: Sequence[tuple[Hashable, int]] | None = None,
    return_shape: bool = False,
) -> Callable[..., Any]:
    """Make a function that returns the program traced from `fun`, for printing."""

def make_mesh(
    axis_shapes: Sequence[int],
    axis_names: Sequence[str],
    axis_types: Any = None,
    *,
    devices: Any = None,
) -> Mesh:
    """The job's ranks in row-major order, so that the last axis joins the closest ones."""

def named_call(fun: _Function, *, name: str | None = None) -> _Function:
    """Run a function inside a `named_scope`, by default one with its own name."""

def pmap(
    fun: Callable[..., Any],
    axis_name: Hashable | None = None,
    *,
    in_axes: Any = 0,
    out_axes: Any = 0,
    static_broadcasted_argnums: int | Iterable[int] = ...,
    devices: Sequence[Device] | None = None,
    backend: str | None = None,
    axis_size: int | None = None,
    donate_argnums: int | Iterable[int] = ...,
) -> Any:
    """Compile `fun`, and run it on each slice of its arguments on a device of its own."""

def print_environment_info(return_string: bool = False) -> str | None:
    """Print the versions of Python and of the packages in use, and the devices, or return them."""

def process_count(backend: str | None = None) -> int:
    """How many processes share the devices."""

def process_index(backend: str | None = None) -> int:
    """The rank of this process among those that share the devices."""

def process_indices(backend: str | None = None) -> list[int]:
    """The ranks of all the processes that share the devices."""

def pure_callback(
    callback: Callable[..., Any],
    result_shape_dtypes: Any,
    *args: Any,
    sharding: Any = None,
    vmap_method: str | None = None,
    **kwargs: Any,
) -> Any:
    """Call a Python function without side effects on the host, even under `jit`."""

def remat(
    fun: Callable[_Parameters, _Result],
    *,
    prevent_cse: bool | Sequence[bool] = True,
    policy: Policy | None = None,
    static_argnums: int | Sequence[int] = ...,
    static_argnames: str | Iterable[str] = ...,
) -> Callable[_Parameters, _Result]:
    """Make `fun` compute its intermediate values again in the backward pass, and not keep them."""

def reshard(xs: __Tree, out_shardings: Any) -> __Tree:
    """As `with_sharding_constraint`, but every sharding must divide its array."""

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

def typeof(x: Any) -> ShapedArray:
    """The shape and dtype of an array, traced or not, or of a value that would become one."""

@overload
def value_and_grad(
    fun: Callable[_P, Any],
    argnums: Argnums = 0,
    has_aux: Literal[False] = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    reduce_axes: Sequence[Any] = ...,
) -> Callable[_P, tuple[Array, Any]]:
    """Make a function that returns what `fun` returns, and the gradient that `grad` would give."""

@overload
def value_and_grad(
    fun: Callable[_P, _R],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    reduce_axes: Sequence[Any] = ...,
) -> Callable[_P, tuple[_R, Any]]:
    """Make a function that returns what `fun` returns, and the gradient that `grad` would give."""

@overload
def vjp(
    fun: Callable[..., Any],
    *primals: Any,
    has_aux: Literal[False] = False,
    reduce_axes: Sequence[Any] = ...,
) -> tuple[Any, Pullback]:
    """`fun(*primals)`, and a function from a cotangent of that to those of the primals."""

@overload
def vjp(
    fun: Callable[..., Any], *primals: Any, has_aux: Literal[True], reduce_axes: Sequence[Any] = ...
) -> tuple[Any, Pullback, Any]:
    """`fun(*primals)`, and a function from a cotangent of that to those of the primals."""

@overload
def vjp(
    fun: Callable[..., Any], *primals: Any, has_aux: bool = False, reduce_axes: Sequence[Any] = ...
) -> Any:
    """`fun(*primals)`, and a function from a cotangent of that to those of the primals."""

def vmap(
    fun: __Function,
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_name: Hashable | None = None,
    axis_size: int | None = None,
    spmd_axis_name: Hashable | None = None,
    sum_match: bool = False,
) -> __Function:
    """Make a function that applies `fun` to each slice of its arguments along an axis, at once."""

__version__: str
__version_info__: tuple[int, ...]
__all__ = [
    "Array",
    "Device",
    "NamedSharding",
    "P",
    "ShapeDtypeStruct",
    "Shard",
    "block_until_ready",
    "check_tracer_leaks",
    "checking_leaks",
    "checkpoint",
    "clear_caches",
    "closure_convert",
    "copy_to_host_async",
    "custom_gradient",
    "custom_jvp",
    "custom_vjp",
    "debug_bounds",
    "debug_infs",
    "debug_nans",
    "default_backend",
    "default_device",
    "default_matmul_precision",
    "default_prng_impl",
    "device_count",
    "device_get",
    "device_put",
    "devices",
    "disable_jit",
    "effects_barrier",
    "enable_checks",
    "enable_x64",
    "ensure_compile_time_eval",
    "eval_shape",
    "float0",
    "fwd_and_bwd",
    "grad",
    "hessian",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "legacy_prng_key",
    "linear_transpose",
    "linearize",
    "live_arrays",
    "local_device_count",
    "local_devices",
    "log_compiles",
    "make_array_from_callback",
    "make_array_from_process_local_data",
    "make_array_from_single_device_arrays",
    "make_jaxpr",
    "make_mesh",
    "named_call",
    "named_scope",
    "numpy_dtype_promotion",
    "numpy_rank_promotion",
    "pmap",
    "print_environment_info",
    "process_count",
    "process_index",
    "process_indices",
    "pure_callback",
    "remat",
    "reshard",
    "set_mesh",
    "shard_map",
    "threefry_partitionable",
    "transfer_guard",
    "typeof",
    "value_and_grad",
    "vjp",
    "vmap",
]
