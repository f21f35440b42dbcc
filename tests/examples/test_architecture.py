"""docs/architecture.md names files that exist, and routes that the compiler takes."""

import re
from pathlib import Path

import pytest

import fuselet as fl
import fuselet.numpy as jnp
from compiler.planning import kind, plan_of

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "architecture.md").read_text("utf-8")
ROUTES = re.findall(r"^\| (\d+), (\d+), (\d+) \|.*\| (`.*`) \|$", PAGE, re.M)


def test_each_path_exists():
    paths = set(re.findall(r"`([\w.]+/[\w./]*|\w+\.(?:py|cuh|toml))`", PAGE))
    assert len(paths) > 50
    bases = ROOT, ROOT / "src" / "fuselet"
    assert not [path for path in sorted(paths) if not any((x / path).exists() for x in bases)]


def test_the_table_of_routes_is_found():
    assert len(ROUTES) == 6


@pytest.mark.parametrize(("m", "k", "n", "steps"), ROUTES)
def test_a_matmul_with_a_bias_and_a_gelu_takes_its_route(m, k, n, steps):
    def run():
        shapes = (int(m), int(k)), (int(k), int(n)), (int(n),)
        dense(*[jnp.zeros(shape, jnp.bfloat16) for shape in shapes])

    dense = fl.jit(lambda x, w, b: fl.nn.gelu(x @ w + b))
    assert list(map(kind, plan_of(run).steps)) == re.findall(r"`(\w+)`", steps)
