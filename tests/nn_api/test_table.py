"""`nn` and `nn.initializers` against JAX. Attention and scaled products have their own tests."""

import numpy as np
import pytest

from fuselet.nn import (
    _attention,
    _attention_positions,
    _gated,
    _images,
    _interpolate,
    _linear,
    _losses,
    _normalization,
)
from parity import (
    bfloat16,
    booleans,
    case,
    check,
    check_signature,
    defined_in,
    expression,
    floats,
    integers,
    public_functions,
    table,
    uncovered,
)

X, MASK = floats(3, 6, low=-7, high=7), booleans(3, 6)
CORNERS = np.array([-3, -1, 0, 1, 3, 6], np.float32)
ACTIVATIONS = [
    "identity", "relu", "relu6", "leaky_relu", "hard_tanh", "hard_sigmoid", "hard_silu",
    "sparse_sigmoid", "sparse_plus", "sigmoid", "tanh", "soft_sign", "softplus", "log_sigmoid",
    "squareplus", "elu", "celu", "selu", "silu", "mish", "gelu",
]  # fmt: skip
OPERANDS = X, CORNERS, floats(4, dtype=bfloat16), floats(), floats(0, 2)

FUNCTIONS = [
    *[case(f"nn.{name}", x) for name in ACTIVATIONS for x in OPERANDS],
    *[
        case(f"nn.{name}", integers(4))
        for name in ("relu", "relu6", "hard_tanh", "gelu", "softplus")
    ],
    *[case(f"nn.{name}", 0.5) for name in ("relu", "silu", "softplus")],
    *[
        case(f"nn.{name}", X, floats(6, low=0.5))
        for name in ("leaky_relu", "elu", "celu", "squareplus")
    ],
    case("nn.gelu", X, approximate=False),
    case("nn.gelu", floats(4, dtype=np.float16), approximate=False),
    case("nn.glu", X),
    case("nn.glu", floats(4, 3, dtype=bfloat16), 0),
    case("nn.log1mexp", floats(9, low=0.01, high=9)),
    *[
        case(f"nn.{name}", *args, **kwargs)
        for name in ("softmax", "log_softmax", "logsumexp", "logmeanexp", "standardize")
        for args, kwargs in [
            ((X,), {}),
            ((X, 0), {}),
            ((X, (0, 1)), {}),
            ((X, -1), {"where": MASK}),
            ((X, 1), {"where": MASK[0]}),
            ((floats(2, 5, dtype=bfloat16), 1), {}),
            ((floats(0, 3), 1), {}),
        ]
    ],
    case("nn.softmax", floats(), None),
    case("nn.softmax", floats(2, 0)),
    case("nn.logsumexp", integers(3, 4), 1, keepdims=True),
    case("nn.logsumexp", X, 1, floats(6, low=0.1)),
    case("nn.logsumexp", X, 0, floats(3, 6), True, True, np.ones(6, bool)),
    case("nn.logsumexp", X, 0, -1.0).but(grad=False),
    case("nn.logsumexp", np.array([[np.inf, 1], [-np.inf, -np.inf], [np.nan, 0]], "f"), 1).but(
        grad=False
    ),
    case("nn.logmeanexp", X, 1, keepdims=True),
    case("nn.standardize", X, mean=floats(3, 1)),
    case("nn.standardize", X, mean=floats(3, 1), algorithm="stable"),
    case("nn.standardize", X, variance=floats(3, 1, low=1), epsilon=0.1),
    case("nn.one_hot", integers(2, 5), 4),
    case("nn.one_hot", integers(2, 5, low=0, dtype=np.uint8), 3, dtype=bool, axis=1),
    case("nn.one_hot", 2, 3, dtype=np.int8),
    case("nn.one_hot", integers(0), 0),
    expression(
        "nn.one_hot",
        lambda lib, x: lib.vmap(
            lambda: lib.nn.one_hot(x, 5, axis="i"), axis_size=5, axis_name="i"
        )(),
        integers(6),
    ),
]


def initializer(name, shape, *args, dtype=None, **kwargs):
    def function(lib, key):
        init = getattr(lib.nn.initializers, name)
        return (init if name in ("zeros", "ones") else init(*args, **kwargs))(key, shape, dtype)

    return expression(f"nn.initializers.{name}", function, np.array([1, 2], np.uint32))


INITIALIZERS = [
    *[initializer(name, (2, 3)) for name in ("zeros", "ones", "uniform", "normal")],
    *[initializer(name, (2, 3), dtype=bfloat16) for name in ("zeros", "ones")],
    initializer("constant", (2, 3), 0.25),
    initializer("truncated_normal", (5, 3), 2.0, lower=-1, upper=0.5),
    *[
        initializer(f"{name}_{kind}", (2, 3, 5))
        for name in ("glorot", "he", "lecun")
        for kind in ("uniform", "normal")
    ],
    initializer("variance_scaling", (2, 3, 4, 5), 3.0, "fan_out", "normal", (0, 1), 2, 3),
    initializer("variance_scaling", (3, 4), 3.0, "fan_geo_avg", "uniform"),
    *[initializer("orthogonal", shape, 2.0) for shape in ((5, 3), (3, 5), (0, 2))],
    initializer("orthogonal", (2, 3, 4), column_axis=1),
    initializer("delta_orthogonal", (3, 2, 3, 4)),
]

# JAX lacks these modules' functions. Their tests are in layers_api and transformers_api.
OURS = _gated, _images, _interpolate, _linear, _losses, _normalization
ELSEWHERE = defined_in("nn", _attention, _attention_positions, *OURS)
SCALED = {"nn.scaled_matmul", "nn.scaled_dot_general", "nn.get_scaled_dot_general_config"}


@table([*FUNCTIONS, *INITIALIZERS])
def test_matches_jax(case):
    check(case)


def test_every_function_has_a_case():
    assert set(uncovered("nn", FUNCTIONS)) <= ELSEWHERE | SCALED
    assert uncovered("nn.initializers", INITIALIZERS) == []


@pytest.mark.parametrize(
    "name", sorted({*public_functions("nn"), *public_functions("nn.initializers")} - ELSEWHERE)
)
def test_signature(name):
    check_signature(name)
