"""Overloads for the functions whose result depends on an argument, made from their one signature.

An overload lists only what differs: some parameters' annotations, and the result's. A parameter
that is named loses its default, unless its annotation admits that; None removes the parameter.
A result of `Array | Any` is nearly always an array, and is not an error to use as anything else.
"""

from __future__ import annotations

import ast
import copy

Overload = tuple[dict[str, str | None], str]

# What the annotations below may use, ahead of the names of the function's own module.
VOCABULARY = {
    "Array": ("fuselet._core.array", "Array"),
    "Any": ("typing", "Any"),
    "ArrayLike": ("fuselet._core.typing", "ArrayLike"),
    "Literal": ("typing", "Literal"),
    "np": ("numpy", None),
    "overload": ("typing", "overload"),
    "_R": ("fuselet._api.jit", "_R"),
}


def _by_flag(flag: str, plain: str, flagged: str) -> list[Overload]:
    return [({flag: "Literal[False]"}, plain), ({flag: "Literal[True]"}, flagged), ({}, "Any")]


def _by_leaf(parameter: str, leaf: str = "Array", tree: str = "Any") -> list[Overload]:
    """For a function of a pytree, which is most often one array."""
    return [({parameter: "ArrayLike"}, leaf), ({}, tree)]


_PAIR, _TRIPLE = "tuple[Array, Array]", "tuple[Array, Array, Array]"
_AVAILABLE = "fp8", "bf16", "fp8_block_scaling", "mxfp8", "nvfp4"
_COLLECTIVES = (
    "all_gather",
    "all_to_all",
    "pcast",
    "pmax",
    "pmean",
    "pmin",
    "ppermute",
    "psum_scatter",
)
_UNIQUE = "return_index", "return_inverse", "return_counts"

OVERLOADS: dict[str, list[Overload]] = {
    "fuselet.nn._attention.attention": _by_flag("return_lse", "Array", _PAIR),
    "fuselet.nn._attention.dot_product_attention": _by_flag("return_residual", "Array", _PAIR),
    "fuselet.quant._matmul.matmul": _by_flag("return_amax", "Array", _PAIR),
    "fuselet.quant._operands.attention": [({}, "Array | Any")],
    **{
        f"fuselet.quant._context.is_{x}_available": _by_flag(
            "return_reason", "bool", "tuple[bool, str]"
        )
        for x in _AVAILABLE
    },
    "fuselet.numpy.linalg._factorizations.qr": [
        ({"mode": "Literal['r']"}, "Array"),
        ({"mode": "Literal['reduced', 'complete', 'full', 'raw']"}, "QRResult"),
    ],
    "fuselet.numpy.linalg._factorizations.svd": _by_flag("compute_uv", "Array", "SVDResult"),
    "fuselet.lax.linalg.svd": _by_flag("compute_uv", "Array", _TRIPLE),
    "fuselet.scipy.linalg.svd": _by_flag("compute_uv", "Array", _TRIPLE),
    "fuselet.scipy.linalg.eigh": _by_flag("eigvals_only", _PAIR, "Array"),
    "fuselet.numpy._calculus.gradient": [({"axis": "int"}, "Array"), ({}, "Array | Any")],
    "fuselet.numpy._creation.indices": _by_flag("sparse", "Array", "tuple[Array, ...]"),
    "fuselet.numpy._creation.linspace": _by_flag("retstep", "Array", _PAIR),
    "fuselet.numpy._selecting.where": [
        ({"x": "ArrayLike", "y": "ArrayLike"}, "Array"),
        ({"x": "Literal[None]", "y": "Literal[None]"}, "tuple[Array, ...]"),
    ],
    "fuselet.numpy._sets.unique": [
        (dict.fromkeys(_UNIQUE, "Literal[False]"), "Array"),
        ({}, "tuple[Array, ...]"),
    ],
    **{f"fuselet.numpy._shapes.atleast_{n}d": [({}, "Array | Any")] for n in (1, 2, 3)},
    "fuselet.numpy._statistics.average": _by_flag("returned", "Array", _PAIR),
    "fuselet.numpy._types.result_type": [({}, "np.dtype")],
    "fuselet._core.promotion.promote_types": [({}, "np.dtype")],
    "fuselet.lax._softmax.logsumexp": _by_flag("return_sign", "Array", _PAIR),
    "fuselet.numpy._sets.intersect1d": _by_flag("return_indices", "Array", "tuple[Array, ...]"),
    "fuselet.numpy._polynomials.polyfit": [
        ({"full": "Literal[False]", "cov": "Literal[False]"}, "Array"),
        ({}, "tuple[Array, ...]"),
    ],
    "fuselet.lax._conversion.dtype": [({}, "np.dtype")],
    **{f"fuselet.lax._parallel.{name}": _by_leaf("x") for name in _COLLECTIVES},
    "fuselet.lax._parallel.psum": [({"x": "Array"}, "Array"), ({}, "Any")],
    "fuselet.lax._windows.reduce": _by_leaf("operands"),
    "fuselet.lax._windows.reduce_window": _by_leaf("operand"),
    "fuselet.lax._control_maps.map": [({"f": "Callable[[Any], _R]"}, "_R")],
    "fuselet.lax._control_loops.scan": [
        ({"f": "Callable[[_Carry, Any], tuple[_Carry, _R]]"}, "tuple[_Carry, _R]")
    ],
    "fuselet._api.transfer.device_put": _by_leaf("x"),
    "fuselet._api.transfer.device_get": [({"x": "Array"}, "np.ndarray"), ({}, "Any")],
    "fuselet._api.autodiff.jvp": _by_flag("has_aux", "tuple[Any, Any]", "tuple[Any, Any, Any]"),
    "fuselet._api.autodiff.linearize": _by_flag(
        "has_aux", "tuple[Any, Pushforward]", "tuple[Any, Pushforward, Any]"
    ),
    "fuselet._api.autodiff.vjp": _by_flag(
        "has_aux", "tuple[Any, Pullback]", "tuple[Any, Pullback, Any]"
    ),
    "fuselet._api.gradients.grad": [
        (
            {"fun": "Callable[_P, tuple[Any, _R]]", "has_aux": "Literal[True]"},
            "Callable[_P, tuple[Any, _R]]",
        ),
        ({}, "Callable[_P, Any]"),
    ],
    "fuselet._api.gradients.value_and_grad": [
        ({"has_aux": "Literal[False]"}, "Callable[_P, tuple[Array, Any]]"),
        ({"fun": "Callable[_P, _R]"}, "Callable[_P, tuple[_R, Any]]"),
    ],
    "fuselet._api.jit.jit": [
        ({"fun": "Callable[_P, _R]"}, "Jitted[_P, _R]"),
        ({"fun": None}, "Callable[[Callable[_P, _R]], Jitted[_P, _R]]"),
    ],
}


def overloaded(module: str, function: ast.FunctionDef) -> list[ast.FunctionDef]:
    variants = OVERLOADS.get(f"{module}.{function.name}")
    made = [_variant(function, *variant) for variant in variants or []] or [function]
    for variant in made if len(made) > 1 else []:
        variant.decorator_list = [_expression("overload")]
    return made


def _expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _variant(
    function: ast.FunctionDef, changes: dict[str, str | None], result: str
) -> ast.FunctionDef:
    function = copy.deepcopy(function)
    function.returns = _expression(result)
    signature = function.args
    positional = signature.posonlyargs + signature.args
    defaults = dict(zip(positional[::-1], signature.defaults[::-1], strict=False))
    defaults |= {
        x: y for x, y in zip(signature.kwonlyargs, signature.kw_defaults, strict=True) if y
    }
    for group in signature.posonlyargs, signature.args, signature.kwonlyargs:
        for parameter in [x for x in group if x.arg in changes]:
            if (annotation := changes[parameter.arg]) is None:
                group.remove(parameter)
                continue
            parameter.annotation = _expression(annotation)
            admitted = annotation.removeprefix("Literal[").removesuffix("]").split(", ")
            if parameter in defaults and ast.unparse(defaults[parameter]) not in admitted:
                del defaults[parameter]
    # A required parameter cannot follow optional ones, so from there on they go by keyword.
    for position, parameter in enumerate(signature.args):
        if parameter not in defaults and any(x in defaults for x in signature.args[:position]):
            signature.kwonlyargs[:0] = signature.args[position:]
            del signature.args[position:]
    positional = signature.posonlyargs + signature.args
    signature.defaults = [defaults[x] for x in positional if x in defaults]
    signature.kw_defaults = [defaults.get(x) for x in signature.kwonlyargs]
    return function
