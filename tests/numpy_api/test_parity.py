"""Every function of `fuselet.numpy` against JAX: signature, value, dtype, grad, jit and vmap."""

import pytest

import fuselet
from numpy_api import (
    cases_complex,
    cases_elementwise,
    cases_indexing,
    cases_products,
    cases_rare,
    cases_reductions,
    cases_shapes,
)
from parity import check, check_signature, public_functions, table, uncovered

TABLES = (
    cases_elementwise,
    cases_indexing,
    cases_products,
    cases_rare,
    cases_reductions,
    cases_shapes,
)
CASES = [one for module in TABLES for one in module.CASES]
CASES += [*cases_complex.CASES, *cases_complex.made_complex(CASES)]
MODULES = "numpy", "numpy.linalg"


@table(CASES)
def test_matches_jax(case):
    with fuselet.default_matmul_precision("highest"):
        check(case)


@pytest.mark.parametrize("name", [name for module in MODULES for name in public_functions(module)])
def test_signature_is_that_of_jax(name):
    check_signature(name)


@pytest.mark.parametrize("module", MODULES)
def test_every_function_has_a_case(module):
    assert set(uncovered(module, CASES)) <= {"numpy.array_repr", "numpy.fromiter"}
