"""fuselet: composable transformations of array programs, with its own compiler for NVIDIA GPUs.

The names are JAX's. Other submodules than `numpy`, such as `fuselet.nn`, are imported on first use.
"""

import importlib
import importlib.util
from types import ModuleType

from fuselet import numpy as numpy  # Always needed, since it gives arrays their operators.
from fuselet._api.abstract import ShapeDtypeStruct, typeof
from fuselet._api.assembly import (
    make_array_from_callback,
    make_array_from_process_local_data,
    make_array_from_single_device_arrays,
)
from fuselet._api.autodiff import jvp, linear_transpose, linearize, vjp
from fuselet._api.callback import pure_callback
from fuselet._api.checkpoint import checkpoint, remat
from fuselet._api.constraints import reshard, set_mesh
from fuselet._api.custom import custom_jvp, custom_vjp
from fuselet._api.derivative_tools import closure_convert, custom_gradient, fwd_and_bwd
from fuselet._api.devices import (
    default_backend,
    device_count,
    devices,
    local_device_count,
    local_devices,
    process_count,
    process_index,
    process_indices,
)
from fuselet._api.gradients import grad, hessian, jacfwd, jacobian, jacrev, value_and_grad
from fuselet._api.installation import print_environment_info
from fuselet._api.jit import jit
from fuselet._api.pmap import pmap
from fuselet._api.scopes import (
    check_tracer_leaks,
    checking_leaks,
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
    named_call,
    named_scope,
    numpy_dtype_promotion,
    numpy_rank_promotion,
    threefry_partitionable,
    transfer_guard,
)
from fuselet._api.shard_map import make_mesh, shard_map
from fuselet._api.stages import eval_shape, make_jaxpr
from fuselet._api.transfer import (
    block_until_ready,
    copy_to_host_async,
    device_get,
    device_put,
    effects_barrier,
    live_arrays,
)
from fuselet._api.vmap import vmap
from fuselet._core.array import Array, Shard
from fuselet._core.caches import clear_caches
from fuselet._core.device import Device
from fuselet._core.dtypes import float0
from fuselet._core.mesh import NamedSharding
from fuselet._core.mesh import PartitionSpec as P

__version__ = "0.1.0"
__version_info__ = tuple(int(part) for part in __version__.split(".")[:3])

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
]  # fmt: skip


def __getattr__(name: str) -> ModuleType:
    if name.isidentifier() and name[0] != "_" and importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    import pkgutil  # Only here, to keep the import of fuselet quick.

    submodules = (found.name for found in pkgutil.iter_modules(__path__))
    return [*__all__, "__version__", *(name for name in submodules if name[0] != "_")]
