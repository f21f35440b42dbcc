"""What ordinary JAX scripts and libraries rely on, beyond arrays and the main transformations."""

import importlib
import json
import logging
import pickle
from collections import namedtuple
from functools import partial

import jax
import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import lax
from fuselet.experimental import io_callback
from fuselet.test_util import check_grads
from parity import assert_same, floats


def module(lib, name):
    return importlib.import_module(f"{lib.__name__}.{name}")


def agrees(program):
    """Test a function of the library against JAX."""

    def test():
        with fl.default_matmul_precision("highest"):
            assert_same(program(fl), program(jax), tolerance=2e-5)

    return test


def test_all_arrays_have_one_class():
    scalars = jnp.asarray(1), jnp.zeros(()), jnp.float32(2), fl.jit(lambda: 1.0)()
    copies = pickle.loads(pickle.dumps(scalars))
    assert {type(x) for x in (*scalars, *copies)} == {type(jnp.ones(3))}


def test_a_fast_path_tells_a_host_scalar_from_an_array():
    add = fl.jit(lambda x: x + 1, donate_argnums=0)
    for _ in range(3):
        scalar = jnp.float32(1)
        assert add(scalar) == 2 and not scalar.is_deleted()
    placed = fl.device_put(jnp.float32(1))
    assert add(placed) == 2 and placed.is_deleted()


@agrees
def test_a_mapped_cond_leaves_a_shared_operand_unmapped(lib):
    def choose(flag, x, shared):
        return lib.lax.cond(flag, lambda x, s: (x + s, s), lambda x, s: (-x, s), x, shared)

    return lib.vmap(choose, (0, 0, None), (0, None))(np.array([True, False]), floats(2), floats())


@agrees
def test_older_forms_of_cond_and_scan(lib):
    chosen = [lib.lax.cond(flag, 2.0, lambda x: x * x, 5.0, lambda y: -y) for flag in (True, False)]
    return chosen, lib.lax.scan(lambda n, _: (n + 1, n), 0, None, length=3.0)


@agrees
def test_einsum_takes_digits_and_a_product(lib):
    def doubled(*args, **kwargs):
        return 2 * lib.lax.dot_general(*args, **kwargs)

    einsum = partial(lib.numpy.einsum, _dot_general=doubled)
    a, b = floats(2, 1, 3), floats(4, 3)
    return einsum("b1d,kd->kb1", a, b), einsum("i,j->ji", b[0], b[:, 0])


def test_structs_pass_through_eval_shape_and_nowhere_else():
    struct = fl.ShapeDtypeStruct((2, 3), jnp.float32)
    inner = fl.jit(lambda: jnp.sum(struct, 0))
    shapes = fl.eval_shape(lambda: (struct, fl.jit(jnp.transpose)(struct), inner()))
    assert [x.shape for x in shapes] == [(2, 3), (3, 2), (3,)]
    with pytest.raises(TypeError, match="ShapeDtypeStruct"):
        inner()


def test_aux_is_built_outside_the_transformation():
    @fl.tree_util.register_pytree_node_class
    class Witness:
        def __init__(self, x):
            self.x, self.interpreter = x, fl._core.interpreter.state.interpreter

        tree_flatten = lambda self: ([self.x], None)
        tree_unflatten = classmethod(lambda cls, _, xs: cls(*xs))

    _, aux = fl.grad(lambda x: (x, Witness(x)), has_aux=True)(1.0)
    assert aux.interpreter is Witness(0).interpreter


def test_small_leniencies():
    def tagged(x):
        return x

    tagged.tag = "kept"
    assert fl.vmap(tagged).tag == "kept"
    assert isinstance(fl.checkpoint(lambda x: x)(np.ones(2)), fl.Array)
    assert lax.reduce_window(jnp.array([-3, -5, 2]), -np.inf, lax.max, (2,)).tolist() == [-3, 2]
    assert fl.linear_transpose(lax.stop_gradient, 1.0)(3.0) == (3,)
    boxed = fl.custom_vjp(lambda box: box["x"])
    boxed.defvjp(lambda box: (box["x"], None), lambda _, dy: (2 * dy,))
    assert fl.grad(boxed)({"x": 1.0}) == {"x": 2}
    assert jnp.all(fl.random.key(1, impl="rbg") == fl.random.key(1))


def test_an_error_in_a_callback_names_its_cause():
    with pytest.raises(fl.errors.JaxRuntimeError, match="ZeroDivisionError: division") as caught:
        fl.jit(lambda x: fl.pure_callback(lambda x: 1 / 0, x, x))(1.0)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_io_callbacks_run_once_each_even_if_unused():
    calls = []

    def count(x):
        calls.append(float(x))
        return np.int32(len(calls))

    call = partial(io_callback, count, fl.ShapeDtypeStruct((), jnp.int32))
    assert fl.jit(lambda x: (call(x), call(x), fl.vmap(call)(x + jnp.arange(2)))[2])(
        5.0
    ).tolist() == [3, 4]
    assert calls == [5, 5, 5, 6]


@agrees
def test_custom_vmap(lib):
    batching = module(lib, "custom_batching")
    f = batching.custom_vmap(lambda x, y: x * y)
    f.def_vmap(lambda size, batched, x, y: (x * y + size * x * batched[0], True))
    x, y = floats(3), floats()
    tangent = lambda x, y: lib.jvp(lambda y: f(x * y, y), [y], [y])
    looped = batching.sequential_vmap(lambda x: lib.lax.cond(x > 0, lib.numpy.sqrt, abs, x))
    mapped = partial(lib.vmap, in_axes=(0, None))
    return f(x, y), lib.jit(mapped(f))(x, y), mapped(tangent)(x, y), lib.vmap(looped)(x)


@agrees
def test_tools_for_derivatives(lib):
    scaled = lib.custom_gradient(lambda x, y: (x * y, lambda g: (g * y * 10, g * x)))
    single = lib.custom_gradient(lambda x: (x**2, lambda g: (g * x,)))
    forward, backward = lib.fwd_and_bwd(lambda x, y: x * lib.numpy.sin(y), argnums=(1,))
    result, saved = forward(floats(), floats(seed=1))

    def hoisted(w):
        converted, closed = lib.closure_convert(lambda x: x * w, w)
        return converted(w + 1, *[2 * x for x in closed])

    gradients = lib.jit(lib.grad(scaled, (0, 1)))(2.0, 3.0), lib.grad(single)(3.0)
    return gradients, result, backward(saved, result), lib.grad(hoisted)(floats())


@agrees
def test_pmap(lib):
    def step(x, scale, w):
        return lib.lax.psum(x * w, "i") * len(scale)

    run = lib.pmap(step, "i", in_axes=(0, None, None), static_broadcasted_argnums=1)
    return run(floats(1, 3), "ab", floats(3))


OPTIMISERS = {
    "sgd": (), "momentum": (0.9,), "nesterov": (0.9,), "adagrad": (), "rmsprop": (),
    "rmsprop_momentum": (), "adam": (), "adamax": (), "sm3": (),
}  # fmt: skip


@pytest.mark.parametrize("name", OPTIMISERS)
def test_example_optimisers(name):
    def train(lib):
        library = module(lib, "example_libraries.optimizers")
        rate = library.piecewise_constant([1], [0.1, 0.05])
        init, update, params = getattr(library, name)(rate, *OPTIMISERS[name])
        state = init({"w": lib.numpy.asarray(floats(2, 3)), "b": lib.numpy.ones(3)})
        for step in range(3):
            grads = library.clip_grads(lib.tree.map(lib.numpy.sin, params(state)), 1.0)
            state = lib.jit(update)(step, grads, state)
            state = library.pack_optimizer_state(library.unpack_optimizer_state(state))
        return params(state)

    agrees(train)()


@agrees
def test_example_schedules(lib):
    library, steps = module(lib, "example_libraries.optimizers"), lib.numpy.arange(6)
    return (
        library.exponential_decay(0.1, 2, 0.5)(steps),
        library.inverse_time_decay(0.1, 2, 0.5, staircase=True)(steps),
        library.polynomial_decay(0.1, 4, 0.01, 2.0)(steps),
    )


@agrees
def test_stax(lib):
    stax = module(lib, "example_libraries.stax")
    pools = stax.MaxPool((2, 2), (2, 2)), stax.AvgPool((3, 3), (2, 2), "SAME")
    init, apply = stax.serial(
        *(stax.Conv(4, (3, 3), padding="SAME"), stax.BatchNorm(), stax.Relu, stax.FanOut(2)),
        *(stax.parallel(*pools), stax.FanInConcat(), stax.Flatten, stax.Dropout(0.8)),
        *(stax.Dense(3), stax.LogSoftmax),
    )
    shape, params = init(lib.random.key(0), (5, 4, 4, 2))
    assert shape == (5, 3)
    return lib.tree.leaves(params), apply(params, floats(5, 4, 4, 2), rng=lib.random.key(1))


def test_check_grads_finds_a_wrong_rule():
    wrong = fl.custom_jvp(jnp.sin)
    wrong.defjvps(lambda dx, y, x: dx * jnp.cos(x) * 1.1)
    for mode in "fwd", "rev":
        check_grads(lambda x, n: jnp.sin(x) * n, (floats(3), 2), 2, [mode], eps=1e-2)
        with pytest.raises(AssertionError):
            check_grads(wrong, (floats(3),), 1, [mode], eps=1e-2)


@pytest.mark.parametrize("left", [np.float32(1), np.int8(1), np.True_, 1, 1.0])
@pytest.mark.parametrize("right", [np.ones((2, 2), np.float32), np.ones(2, np.int32)])
def test_strict_promotion_refuses_what_jax_does(left, right):
    def refuses(lib, run):
        with lib.numpy_dtype_promotion("strict"):
            try:
                run(lambda x, y: lib.numpy.asarray(x) * y)(left, right)
            except lib.dtypes.TypePromotionError:
                return True
        return False

    assert refuses(fl, fl.jit) == refuses(fl, lambda f: f) == refuses(jax, jax.jit)


def test_rank_promotion_and_raw_keys_can_be_refused():
    x = jnp.ones((2, 3))
    with fl.numpy_rank_promotion("raise"):
        assert (
            (x + x[:1] + 1).shape == fl.nn.standardize(x).shape == jnp.cov(x.T, x.T)[:2, :3].shape
        )
        with pytest.raises(ValueError, match="rank promotion"):
            x + x[0]
    with fl.numpy_rank_promotion("warn"), pytest.warns(UserWarning, match="rank promotion"):
        jnp.maximum(x, x[0])
    with fl.legacy_prng_key("error"), pytest.raises(ValueError, match="raw key"):
        fl.random.normal(fl.random.PRNGKey(0))
    with pytest.raises(ValueError, match="threefry_partitionable"):
        fl.config.update("jax_threefry_partitionable", False)


def test_logs(caplog):
    f = fl.jit(lambda x: fl.debug.log("x is {}", x))
    with caplog.at_level(logging.INFO), fl.log_compiles():
        f(1), f(2)
    compiling, *logged = caplog.messages
    assert compiling.startswith("Compiling jit of `<lambda>`") and logged == ["x is 1", "x is 2"]


def test_costs_and_memory():
    def layers(x, w):
        return lax.scan(lambda x, _: (jnp.tanh(x @ w) + 1, None), x, length=3)[0]

    lowered = fl.jit(layers).lower(jnp.ones((4, 8)), jnp.ones((8, 8)))
    costs, memory = lowered.cost_analysis(), lowered.compile().memory_analysis()
    assert (costs["flops"], costs["transcendentals"]) == (3 * (2 * 4 * 8 * 8 + 32), 3 * 32)
    assert (memory.argument_size_in_bytes, memory.output_size_in_bytes) == (4 * 96, 4 * 32)


def test_a_trace_is_written_with_its_annotations(tmp_path):
    fl.profiler.start_trace(tmp_path)
    with fl.profiler.StepTraceAnnotation("train", step_num=3):
        fl.profiler.annotate_function(jnp.sin, "sine")(jnp.ones(3))
    fl.profiler.stop_trace()
    (file,) = tmp_path.iterdir()
    names = {event["name"] for event in json.loads(file.read_text())["traceEvents"]}
    assert {"train step_num=3", "sine"} <= names


def test_saved_residuals_are_listed(capsys):
    fl.ad_checkpoint.print_saved_residuals(lambda w: jnp.sin(w) * w, jnp.ones(3))
    lines = sorted(line.split(" from test")[0] for line in capsys.readouterr().out.splitlines())
    assert lines == ["f32[3] from the argument w", "f32[3] output of cos", "f32[3] output of sin"]


def test_live_arrays():
    x = jnp.ones(77)
    assert x.is_ready() and any(y is x for y in fl.live_arrays())
    x.delete()
    assert not any(y is x for y in fl.live_arrays())


def test_more_of_pytrees():
    tree = {"b": [1, namedtuple("Pair", "x y")(2, None)], "a": 3}

    def facts(lib):
        util, (leaves, structure) = lib.tree_util, lib.tree.flatten(tree)
        parts = getattr(util, "default_registry", None), structure.node_data(), structure.children()
        return (
            structure.walk(lambda children, data: [children, data], str, leaves),
            structure.from_iterable_tree([7, [8, [9, []]]]),
            util.PyTreeDef.from_node_data_and_children(*parts) == structure,
            [(str(key), x) for key, x in util.flatten_one_level_with_keys(tree)[0]],
            [util.is_tree_node(kind) for kind in (dict, int)],
        )

    assert facts(fl) == facts(jax)
