"""One layer of a deep model is planned first, so that its kernels compile meanwhile."""

import pytest

from compiler.planning import planning, traced, workloads
from fuselet._compiler.layers.sample import one_layer
from fuselet._compiler.plan import GemmStep, Target
from fuselet._cuda.backend import compile_program
from fuselet._cuda.runtime.gemm_call import describe


def program_of(name):
    return traced(lambda: workloads().WORKLOADS[name]()())


@pytest.mark.parametrize("name", ["gpt2_train", "gpt2_decode"])
def test_a_sample_asks_for_all_the_slow_kernels_and_no_others(name):
    program, donated = program_of(name)
    sample = one_layer(program)
    assert len(sample.equations) < len(program.equations) / 8
    with planning():
        early, plan = (compile_program(*x, Target()) for x in [(sample, {}), (program, donated)])
    slow = {kernel for kernel in plan.kernels if kernel.slow_to_compile}
    assert slow and slow == {kernel for kernel in early.kernels if kernel.slow_to_compile}


def test_a_sample_names_the_gemms_of_the_whole_plan():
    named = []
    with planning():
        plan = compile_program(*program_of("gpt2_train"), Target(), id, on_gemms=named.extend)
    gemms = {describe(step) for step in plan.steps if isinstance(step, GemmStep)}
    assert gemms and gemms == set(map(describe, named))


def test_layers_that_differ_give_no_sample():
    assert one_layer(program_of("cnn_train")[0]) is None
