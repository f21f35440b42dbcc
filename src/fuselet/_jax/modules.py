"""The names that each module of JAX has beyond those of fuselet's module of the same name.

Every name is written out. Libraries probe with `hasattr`, so a module that answered to any name
would send them down the wrong branch.
"""

from __future__ import annotations

from functools import partial
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np

import fuselet
from fuselet import config, flatten_util, tree_util
from fuselet._api import options
from fuselet._api.abstract import ShapedArray
from fuselet._core import dtypes, nodes
from fuselet._core.promotion import TypePromotionError
from fuselet._core.source import is_users_file
from fuselet._jax import checkify, flags, jaxprs, placement, primitives, tracing
from fuselet._jax.placeholders import nothing, placeholders, refuse, unchanged
from fuselet._jax.placement import SHARDING
from fuselet._transforms.jvp import JvpTracer

VERSION = 0, 10, 2  # The release whose interface fuselet follows. Libraries test it for features.

_MUTABLE = "Pass arrays in and out of functions, as NNX's variables do by default."
_XLA = "Write the operation with arrays and lower it by mlir.lower_fun, or use fuselet.fusion."
_TRACES = "Use jit, grad and vmap, or define a Primitive."


def _of(module: Any, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


_VERSION = {"__version__": ".".join(map(str, VERSION)), "__version_info__": VERSION}
_JAXPRS = _of(jaxprs, "ClosedJaxpr Jaxpr JaxprEqn Literal Var eval_jaxpr jaxpr_as_fun")
_CORE = {
    **_JAXPRS,
    **_of(primitives, "Primitive mapped_aval unmapped_aval"),
    **_of(tracing, "find_top_trace get_opaque_trace_state trace_state_clean valid_jaxtype"),
    **placeholders(_TRACES, "DropVar Trace TraceTag set_current_trace take_current_trace"),
    "AbstractValue": ShapedArray,
    "Atom": jaxprs.Var | jaxprs.Literal,
    "Effect": type("Effect", (), {}),
    "ShapedArray": ShapedArray,
    "Tracer": fuselet.core.Tracer,
    "ensure_compile_time_eval": fuselet.ensure_compile_time_eval,
    "get_aval": primitives.aval_of,
    "is_concrete": lambda x: not isinstance(x, fuselet.core.Tracer),
    "pytype_aval_mappings": {np.ndarray: primitives.aval_of},
}
_CHECKIFY = {
    **_of(checkify, "Error ErrorCategory JaxRuntimeError check check_error checkify debug_check"),
    **_of(checkify, "all_checks automatic_checks div_checks float_checks index_checks"),
    **_of(checkify, "nan_checks user_checks"),
    "JaxException": checkify.JaxRuntimeError,
    "Out": Any,
}
_ZEROS = _of(primitives, "UndefinedPrimal Zero instantiate_zeros is_undefined_primal")
_LAYOUT = placeholders("Arrays are always row-major.", "Layout")
_REFERENCES = placeholders(_MUTABLE, "Ref new_ref")

MODULES: dict[str, dict[str, Any]] = {
    "jax": {
        **_VERSION,
        **_REFERENCES,
        "debug_key_reuse": partial(options.scope, "debug_key_reuse"),
        "make_jaxpr": jaxprs.make_jaxpr,
    },
    "jax.api_util": {
        **_of(tracing, "flatten_fun flatten_fun_nokwargs safe_map"),
        "debug_info": nothing,
        "shaped_abstractify": primitives.aval_of,
    },
    "jax.config": _of(flags, "config_with_absl parse_flags_with_absl"),
    "jax.core": _CORE,
    "jax.custom_derivatives": {"custom_jvp_call_p": primitives.Primitive("custom_jvp_call")},
    "jax.debug": placeholders("Use debug.callback or disable_jit.", "breakpoint"),
    "jax.experimental": {"enable_x64": fuselet.enable_x64},
    "jax.experimental.array_serialization.serialization": placeholders(
        "Use Orbax's checkpointers, or fuselet.io.",
        "GlobalAsyncCheckpointManager GlobalAsyncCheckpointManagerBase get_tensorstore_spec",
    ),
    "jax.experimental.checkify": _CHECKIFY,
    "jax.experimental.colocated_python": placeholders(
        SHARDING, "colocated_cpu_devices colocated_python"
    ),
    "jax.experimental.colocated_python.func": {},
    "jax.experimental.colocated_python.serialization": placeholders(SHARDING, "DeviceList"),
    "jax.experimental.compilation_cache.compilation_cache": {
        "reset_cache": nothing,  # A new folder takes effect at once.
        "set_cache_dir": partial(config.update, "compilation_cache_dir"),
    },
    "jax.experimental.hijax": {
        **_ZEROS,
        **placeholders(_MUTABLE, "AvalMutableQDD AvalQDD MutableHiType"),
        "AbstractValue": ShapedArray,
        "HiPrimitive": type("HiPrimitive", (primitives.Primitive,), placeholders(_MUTABLE, "bind")),
        "aval_method": unchanged,
        "aval_property": property,
        "control_flow_allowed_effects": SimpleNamespace(add_type=nothing),
        "register_hitype": nothing,
    },
    "jax.experimental.layout": {**_LAYOUT, "Format": placement.Format},
    "jax.experimental.pjit": {"pjit": fuselet.jit},
    "jax.experimental.shard_map": {
        "shard_map": lambda f, mesh, in_specs, out_specs, check_rep=True: fuselet.shard_map(
            f, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=check_rep
        )
    },
    "jax.experimental.sparse": placeholders("Use dense arrays, or ops.segment_sum.", "BCOO"),
    "jax.extend.backend": {"get_backend": placement.get_backend},
    "jax.extend.core": _CORE,
    "jax.extend.core.primitives": {
        **{f"{name}_p": primitive for name, primitive in jaxprs.ELEMENTWISE.items()},
        "call_p": primitives.Primitive("call"),
        "closed_call_p": primitives.Primitive("closed_call"),
        "jit_p": jaxprs.jit_p,
    },
    "jax.extend.ifrt_programs": placeholders(_XLA, "ifrt_programs"),
    "jax.extend.linear_util": {
        **_of(tracing, "WrappedFun wrap_init"),
        "transformation": lambda generator: (
            lambda *_: refuse("linear_util.transformation", _TRACES)
        ),
    },
    "jax.extend.source_info_util": {"register_exclusion": nothing},
    "jax.interpreters.ad": {
        **_ZEROS,
        **_of(primitives, "defjvp deflinear2"),
        "JVPTracer": JvpTracer,
        "primitive_jvps": primitives.jvps,
        "primitive_transposes": primitives.transposes,
    },
    "jax.interpreters.batching": {
        **_of(primitives, "bdim_at_front defvectorized"),
        "axis_primitive_batchers": primitives.axis_batchers,
        "fancy_primitive_batchers": primitives.fancy_batchers,
        "moveaxis": fuselet.numpy.moveaxis,
        "not_mapped": None,
        "primitive_batchers": primitives.batchers,
    },
    "jax.interpreters.mlir": {
        **_of(primitives, "lower_fun register_lowering"),
        **placeholders(_XLA, "custom_call emit_python_callback"),
    },
    "jax.interpreters.partial_eval": _of(tracing, "PartialVal trace_to_jaxpr_nounits"),
    "jax.interpreters.pxla": {},
    "jax.interpreters.xla": {"canonicalize_dtype_handlers": {np.ndarray: np.asarray}},
    "jax.lax": {
        **{f"{name}_p": primitive for name, primitive in jaxprs.ELEMENTWISE.items()},
        "imag": fuselet.numpy.imag,
        "real": fuselet.numpy.real,
    },
    "jax.lib": {"__version__": _VERSION["__version__"]},
    "jax.monitoring": dict.fromkeys(
        ("record_event", "record_event_duration_secs", "record_scalar"), nothing
    ),
    "jax.sharding": placeholders("Use reshard on the arguments.", "explicit_axes"),
    "jax.stages": {"CompilerOptions": dict[str, Any]},
    "jax.version": _VERSION,
    "jax._src.ad_util": {**_ZEROS, "stop_gradient_p": jaxprs.ELEMENTWISE["stop_gradient"]},
    "jax._src.checkify": _CHECKIFY,
    "jax._src.compiler": {},
    "jax._src.core": _CORE,
    "jax._src.dispatch": {},
    "jax._src.distributed": {"global_state": SimpleNamespace(client=None, process_id=0)},
    "jax._src.dtypes": {
        "DType": np.dtype,
        "ExtendedDType": type("ExtendedDType", (), {}),
        "TypePromotionError": TypePromotionError,
        "extended": dtypes.extended,
        "finfo": ml_dtypes.finfo,
    },
    "jax._src.flatten_util": {"ravel_pytree": flatten_util.ravel_pytree},
    "jax._src.state.types": placeholders(_MUTABLE, "AbstractRef"),
    "jax._src.traceback_util": {
        "_exclude_paths": [],
        "api_boundary": unchanged,
        "include_frame": lambda frame: is_users_file(frame.f_code.co_filename),
        "register_exclusion": nothing,
    },
    "jax._src.xla_bridge": {"_backends": {}},
    "jax._src.tree_util": {"_registry": nodes.registry, **_of(tree_util, "flatten_one_level")},
}

tracing.attach()
placement.attach()
