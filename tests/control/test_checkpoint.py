"""What a checkpoint keeps, and what it computes again."""

import pytest

import fuselet
import fuselet.numpy as xp
from control.reference import assert_close, normal, primitives, program_of
from fuselet import checkpoint, grad
from fuselet import checkpoint_policies as policies
from fuselet._compiler.rewrites.rewriter import rewrite
from fuselet._core.primitive import Primitive
from fuselet._primitives.functions import Sin
from fuselet.ad_checkpoint import checkpoint_name

ARGUMENTS = normal(2, 3), normal(3, 5), normal(5, 7)


def layers(x, first, second):
    hidden = checkpoint_name(xp.sin(fuselet.jit(xp.matmul)(x, first)), "hidden")
    return xp.sin(hidden @ second)


@pytest.mark.parametrize(
    ("policy", "kept"),
    [
        (None, []),
        (policies.nothing_saveable, []),
        (policies.dots_saveable, [(2, 5), (2, 7)]),
        (policies.dots_with_no_batch_dims_saveable, [(2, 5), (2, 7)]),
        (policies.save_only_these_names("hidden"), [(2, 5)]),
        (policies.save_any_names_but_these("hidden"), []),
        (policies.everything_saveable, [(2, 5), (2, 5), (2, 7)]),
    ],
)
def test_a_policy_chooses_the_residuals(policy, kept):
    args = [xp.asarray(x) for x in ARGUMENTS]
    result, pullback = fuselet.vjp(checkpoint(layers, policy=policy), *args)
    residuals = [x for x in fuselet.tree.leaves(pullback) if not any(x is arg for arg in args)]
    assert sorted(x.shape for x in residuals) == kept
    assert_close(pullback(result), fuselet.vjp(layers, *args)[1](result))


@pytest.mark.parametrize(("prevent_cse", "sines"), [(True, 2), (False, 1)])
def test_the_second_run_is_not_shared_with_the_first(prevent_cse, sines):
    f = checkpoint(lambda x: xp.exp(xp.sin(x)), prevent_cse=prevent_cse)
    expand = lambda _, primitive, *operands: primitive.decompose(*operands)
    program = rewrite(program_of(fuselet.value_and_grad(f), 1.0), [(Primitive, expand)])
    assert len(primitives(program, Sin)) == sines


def test_static_arguments_may_be_branched_on():
    def f(x, mode, *, power=1):
        return x**power if mode == "power" else x

    by_number = checkpoint(f, static_argnums=-1)
    by_name = checkpoint(f, static_argnames=["mode", "power"])
    assert grad(by_number)(2.0, "other") == 1
    assert grad(by_name)(2.0, "power", power=3) == grad(by_name)(2.0, mode="power", power=3) == 12
    with pytest.raises(ValueError, match="static_argnums"):
        grad(checkpoint(xp.sin, static_argnums=1))(1.0)
    with pytest.raises(TypeError, match=r"args\[1\]` is a str"):
        grad(checkpoint(f))(1.0, "power")
