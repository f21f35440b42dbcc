"""Every schedule that the cost model may choose gives the right values."""

from unittest import mock

import pytest

import fuselet as fl
import fuselet.numpy as jnp
from compiler.comparing import bf16, check, integers, normal
from compiler.planning import plan_of
from fuselet import nn
from fuselet._compiler.cost.model import cheapest
from fuselet._compiler.cost.schedules import candidates
from fuselet._cuda.codegen import select


def norm_and_sums(x, gain):
    y = (x - x.mean(1, keepdims=True)) * gain
    return y, (y * x).sum(0)


# A function, its arguments, and something that one of its schedules must have.
CASES = {
    "odd length": (lambda x, b: x + b, lambda: (normal(37, 101), normal(101)), {"steps": 8}),
    "outer broadcast": (jnp.multiply, lambda: (normal(5, 1204), normal(1204)), {"pitch": 1204}),
    "gather": (
        lambda x, i: x[i] * 2,
        lambda: (normal(50, 12), integers(52, 300, low=-2)),
        {"steps": 4},
    ),
    "transpose": (lambda x: x.T + 1, lambda: (normal(131, 70),), {"kind": "tiles"}),
    "transpose with vectors": (
        lambda x, y, z: (x.transpose(0, 2, 1) * y + z.transpose(0, 2, 1), y + 1),
        lambda: (normal(3, 24, 136, dtype=bf16), normal(3, 136, 24), normal(3, 24, 136)),
        {"kind": "tiles"},
    ),
    "to planes": (lambda x: x.transpose(0, 2, 1), lambda: (normal(2, 1500, 3),), {"kind": "tiles"}),
    "from planes": (
        lambda x: x.transpose(0, 2, 1),
        lambda: (normal(2, 3, 1500, dtype=bf16),),
        {"kind": "tiles"},
    ),
    "pairs transposed": (
        lambda x: jnp.pad(x.transpose(1, 0, 2), ((1, 2), (0, 0), (0, 0))),
        lambda: (normal(70, 90, 2),),
        {"kind": "tiles"},
    ),
    "long rows": (
        lambda x, s: (jnp.sqrt(abs(x).mean(1) + s), x.max(1)),
        lambda: (normal(3, 5002), normal(3) ** 2),
        {"parts": 2},
    ),
    "sum and map": (lambda x: (x.sum(), x + 1), lambda: (normal(9001),), {"parts": 4}),
    "softmax": (nn.softmax, lambda: (normal(5, 4504),), {"home": "shared"}),
    "rows in a cluster": (
        lambda x, g: (nn.log_softmax(x) * g, x.argmax(1), (x > 0).sum(1)),
        lambda: (normal(2, 17001, dtype=bf16), normal(17001)),
        {"clustered": True, "home": "shared"},
    ),
    "peeled rows": (
        lambda x, g, i: (nn.log_softmax(x) * g, x.argmax(1), jnp.take_along_axis(x, i, 1)),
        lambda: (normal(8, 9001, dtype=bf16), normal(9001, dtype=bf16), integers(9001, 8, 1)),
        {"width": 8, "clustered": True},
    ),
    "peeled parts": (
        lambda x, y: (x.max(1), (x * y[:, 2:]).sum(1), x + 1),
        lambda: (normal(6, 4102), normal(6, 4104)),
        {"width": 4, "across": 32, "parts": 7},
    ),
    "peeled beside a guard": (
        lambda x: jnp.where(jnp.arange(501) < 500, x, x.max(1, keepdims=True)).sum(1),
        lambda: (normal(12, 501),),
        {"width": 4},
    ),
    "carried values": (
        lambda x, s: (nn.softmax(y := nn.softplus(x) * jnp.sin(jnp.repeat(s, 8))), y, y.max(1)),
        lambda: (normal(21, 296, dtype=bf16), normal(37, dtype=bf16)),
        {"steps": 2, "home": "registers"},
    ),
    "outer difference": (
        lambda x, y: ((x[:, None] - y) ** 2).sum(-1),
        lambda: (normal(75, 3), normal(301, 3)),
        {"pitch": 301, "chunks": 4},
    ),
    "odd columns": (
        lambda x, s, i: ((x[i] * s[:, None]).sum(0), x[i] + 1),
        lambda: (normal(90, 333), normal(45), integers(90, 45)),
        {"chunks": 8},
    ),
    "short rows": (nn.log_softmax, lambda: (normal(700, 10),), {"across": 1}),
    "columns": (lambda x: x.sum(0), lambda: (normal(600, 3),), {"kind": "columns"}),
    "all pairs": (
        lambda x, y: ((x[:, None] - y) ** 2).sum(-1).min(0),
        lambda: (normal(150, 3), normal(200, 3)),
        {"kind": "columns"},
    ),
    "rows and columns": (norm_and_sums, lambda: (normal(300, 48), normal(48)), {"steps": 3}),
    "repeated columns": (
        lambda x, s, b: (nn.softmax(x / s + b), (x * s).max(1)),
        lambda: (normal(2100, 21), 1 + normal(21) ** 2, normal(21, dtype=bf16)),
        {"hoists": True},
    ),
}


@pytest.fixture(autouse=True)
def no_gemv_kernels(tune):
    tune(written_gemv_max_elements=0)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("share", range(4))
@pytest.mark.table
def test_every_schedule_gives_the_same_values(cuda_device, name, share):
    function, arguments, _ = CASES[name]
    for number in range(share, len(schedules_of(cuda_device, name)), 4):

        def choose(body, regions, target, number=number):
            schedules = list(dict.fromkeys(candidates(body, target)))
            return cheapest(body, regions, target)._replace(
                schedule=schedules[number % len(schedules)]
            )

        with mock.patch.object(select, "cheapest", choose):
            check(lambda *xs: function(*xs), *arguments())


def schedules_of(device, name):
    function, arguments, _ = CASES[name]
    found = []

    def noting(body, regions, target):
        found.append(list(dict.fromkeys(candidates(body, target))))
        return cheapest(body, regions, target)

    with mock.patch.object(select, "cheapest", noting):
        fl.profiler.explain(fl.jit(lambda *xs: function(*xs)), *arguments())
    return max(found, key=len)


@pytest.mark.parametrize("name", CASES)
def test_the_cases_reach_what_they_are_for(cuda_device, name):
    wanted = CASES[name][2].items()
    if ("clustered", True) in wanted and cuda_device.target.capability < (9, 0):
        pytest.skip("this GPU has no clusters")
    assert any(wanted <= each._asdict().items() for each in schedules_of(cuda_device, name))


def test_a_costly_value_is_computed_in_one_pass_only():
    plan = plan_of(lambda: fl.jit(lambda x: nn.softmax(jnp.log1p(x)))(jnp.zeros((4096, 256), bf16)))
    (kernel,) = plan.kernels
    assert kernel.source.count("log1p(") == 1
