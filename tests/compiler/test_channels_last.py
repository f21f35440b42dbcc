"""A channels-first network runs channels-last between its convolutions."""

import pytest

import fuselet as fl
import fuselet.numpy as xp
from compiler.comparing import assert_agree, check, normal
from compiler.planning import Planner
from fuselet import lax, nn
from fuselet._compiler.rewrites.algebra import ALGEBRA
from fuselet._compiler.rewrites.channels_last import with_channels_last
from fuselet._compiler.rewrites.rewriter import rewrite
from fuselet._compiler.tuning import Tuning
from fuselet._core import config
from fuselet._primitives.movement import Transpose


def conv(x, w):
    return lax.conv(x, w, (1, 1), "SAME")


def pool(x, initial, combine):
    return lax.reduce_window(x, initial, combine, (1, 1, 3, 3), (1, 1, 2, 2), "SAME")


def group_norm(x):
    return nn.standardize(x.reshape(len(x), 2, -1)).reshape(x.shape)


def upsample(x):
    repeated = xp.broadcast_to(x[:, :, :, None, :, None], (*x.shape[:3], 2, x.shape[3], 2))
    return repeated.reshape(*x.shape[:2], 2 * x.shape[2], -1)


LAYERS = {
    "batch norm": lambda x: nn.relu(nn.standardize(x, (0, 2, 3)) * xp.arange(8.0)[:, None, None]),
    "channel norm": lambda x: nn.standardize(x, 1),
    "group norm": group_norm,
    "max pool": lambda x: pool(x, -xp.inf, lax.max),
    "sum pool": lambda x: pool(x, 0.0, lax.add),
    "pad, crop and flip": lambda x: xp.pad(x, [(0, 0), (0, 0), (1, 2), (0, 1)])[:, :, ::-1, 1:],
    "split and join": lambda x: xp.concatenate([y * 2 for y in xp.split(x, 2, 1)[::-1]], 1),
    "squeeze and excite": lambda x: x * nn.sigmoid(x.mean((2, 3), keepdims=True)),
    "upsample": upsample,
    "checkpoint": fl.checkpoint(xp.sin),
}
# These need the transpose, or another one.
OTHERS = {
    "an uneven reshape": lambda x: xp.cos(x.reshape(3, 5, 8, 6)).reshape(x.shape),
    "a running sum": lambda x: x + xp.cumsum(x, 2),
    "two layouts": lambda x: x[..., :5] * x[..., 1:].mT,
    "a pad of merged axes": lambda x: xp.pad(x.reshape(3, -1), [(0, 0), (1, 0)])[:, 1:].reshape(
        x.shape
    ),
    "an empty slice": lambda x: x + x[:, :0].sum(1, keepdims=True),
    "a loop": lambda x: lax.fori_loop(0, 2, lambda _, y: xp.tanh(y) + x, x),
}
ARGUMENTS = normal(3, 4, 5, 6), normal(8, 4, 3, 3) / 6, normal(7, 8, 3, 3) / 8


def gradients(layer):
    def loss(x, first, second):
        return xp.tanh(conv(layer(conv(x, first)), second)).mean((2, 3)).var()

    return fl.value_and_grad(loss, (1, 2))


def traced(function):
    planner = Planner(None)
    with config.override(default_device=planner):
        fl.jit(function)(*ARGUMENTS)
    return planner.last[0]


@pytest.mark.parametrize("name", LAYERS | OTHERS)
def test_values_stay_the_same(name):
    program = traced(gradients((LAYERS | OTHERS)[name]))
    assert_agree(with_channels_last(program, Tuning()).run(*ARGUMENTS), program.run(*ARGUMENTS))


@pytest.mark.parametrize("name", LAYERS)
def test_only_the_input_is_transposed(name):
    program = rewrite(with_channels_last(traced(gradients(LAYERS[name])), Tuning()), ALGEBRA)
    moved = [e.inputs[0] for e in program.equations if isinstance(e.primitive, Transpose)]
    assert [x for x in moved if x.type.shape[0] == 3 != x.type.shape[1]] == [program.inputs[0]]


def test_a_channels_last_program_is_left_alone():
    layout = "NHWC", "HWIO", "NHWC"
    program = traced(
        lambda x, w, _: lax.conv_general_dilated(
            x, xp.ones((3, 3, 6, 2)), (1, 1), "SAME", None, None, layout
        )
    )
    assert with_channels_last(program, Tuning()) is program


def test_a_network_compiles(cuda_device):
    check(gradients(lambda x: LAYERS["max pool"](group_norm(x))), *ARGUMENTS)
