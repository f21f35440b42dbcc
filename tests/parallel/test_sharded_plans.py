"""What one rank would run for a program that is written with shardings alone."""

from collections import Counter
from dataclasses import replace
from functools import partial

import pytest

import fuselet as fl
import fuselet.numpy as jnp
from compiler.planning import beside, has_product, sent_bytes
from fuselet import NamedSharding, P, lax, layers, nn, optim, parallel, profiler, random
from fuselet._api.analysis import costs
from fuselet._api.mesh_device import for_one_rank
from fuselet._compiler.plan import Collective, Target, peak_bytes, walk
from fuselet._cuda.backend import compile_program
from fuselet.sharding import AbstractMesh

GIB = 2**30
LLAMA_8B = layers.LlamaConfig(
    128256, 8192, 4096, 32, 32, 14336, num_kv_heads=8, compute_dtype=jnp.bfloat16
)
OPTIMIZER = optim.chain(optim.clip_by_global_norm(1.0), optim.adamw(1e-4))


def local(function, *args):
    traced = (function if hasattr(function, "trace") else fl.jit(function)).trace(*args)
    return for_one_rank(traced._program, traced._donated, traced.shardings)[:2]


def plan_of(function, *args):
    return compile_program(*local(function, *args), Target())


def array(mesh, spec, *shape, dtype=jnp.bfloat16):
    return fl.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, spec))


def llama(config, ranks, tokens=2048):
    """The function that creates a sharded model with its optimiser's state, and a batch."""
    mesh = AbstractMesh([ranks], ["data"])

    def create():
        model = layers.Llama(config, key=random.key(0))
        return model, OPTIMIZER.init(model)

    shardings = parallel.fsdp_shardings(fl.eval_shape(create), mesh)
    batch = array(mesh, P("data"), ranks, tokens, dtype=jnp.int32)
    return fl.jit(create, out_shardings=shardings), (batch, batch)


def step(model, state, batch, average=lambda x: x):
    loss, grads = average(fl.value_and_grad(layers.Llama.compute_loss)(model, *batch))
    updates, state = OPTIMIZER.update(grads, state, model)
    return optim.apply_updates(model, updates), state, loss


def sent(plan):
    return sum(map(sent_bytes, walk(plan.steps)))


def kinds(plan):
    return Counter(step.kind for step in walk(plan.steps) if isinstance(step, Collective))


@pytest.mark.parametrize(("ranks", "limit"), [(8, 30 * GIB), (64, 12 * GIB)])
def test_a_llama_of_8b_fits_from_its_creation_to_its_checkpoint(ranks, limit):
    create, batch = llama(LLAMA_8B, ranks)
    made, update = create.eval_shape(), fl.jit(step, donate_argnums=(0, 1))
    creation = plan_of(create)
    assert not kinds(creation) and peak_bytes(creation) < limit

    program, donated = local(update, *made, batch)
    plan = compile_program(program, donated, Target())
    assert peak_bytes(plan) < limit
    whole = update.trace(*made, batch).cost_analysis()["flops"]
    assert costs(program)["flops"] == pytest.approx(whole / ranks, rel=0.05)
    # By hand, each weight is gathered twice and its gradient scattered once, all in bfloat16.
    count = sum(x.size for x in fl.tree.leaves(made[0]))
    assert sent(plan) == pytest.approx(3 * 2 * count * (ranks - 1) / ranks, rel=0.1)

    largest = max(fl.tree.leaves(made), key=lambda x: x.size)  # Saving gathers one at a time.
    gather = fl.jit(lambda x: x, out_shardings=NamedSharding(largest.sharding.mesh, P()))
    state = sum(x.type.nbytes for x in creation.outputs)
    assert state + peak_bytes(plan_of(gather, largest)) < limit


def test_data_parallel_holds_few_whole_weights_and_gathers_them_beside_products():
    def temporaries(depth):
        create, batch = llama(replace(LLAMA_8B, num_layers=depth, vocab_size=1024), 8, tokens=128)
        own = partial(step, average=lambda x: lax.pmean(x, "data"))
        update = parallel.data_parallel(
            own, batch[0].sharding.mesh, shard_state=True, donate_argnums=(0, 1)
        )
        plan = plan_of(update, *create.eval_shape(), batch)
        hidden = [
            has_product(steps)
            for x, steps in beside(plan)
            if x.kind == "all_gather" and x.count > 2**20
        ]
        assert sum(hidden) >= len(hidden) - 1
        return plan.arena_bytes

    layer_bytes = 2 * 218e6  # In bfloat16. A rank holds an eighth of each in several forms.
    assert temporaries(4) - temporaries(2) < layer_bytes


def mlps(weights, x, gathered=lambda w, axis: w, summed=lambda y: y):
    for *inward, down in weights:
        gate, up = (x @ gathered(w, 0) for w in inward)
        x = x + summed((nn.silu(gate) * up) @ gathered(down, 1))
    return (x.astype(jnp.float32) ** 2).sum()


@pytest.mark.parametrize(
    ("shape", "fsdp"), [((8, 1), None), ((8, 1), "data"), ((1, 8), None), ((4, 2), "data")]
)
def test_it_works_and_sends_as_a_shard_map_written_by_hand_does(shape, fsdp):
    mesh = AbstractMesh(shape, ["data", "model"])
    specs = [[P(fsdp, "model"), P(fsdp, "model"), P("model", fsdp)]] * 4
    shapes = (1024, 4096), (1024, 4096), (4096, 1024)
    weights = [[array(mesh, s, *n) for s, n in zip(each, shapes, strict=True)] for each in specs]
    x = array(mesh, P("data"), 16, 512, 1024)

    def by_hand(weights, x):
        gathered = lambda w, axis: lax.all_gather(w, fsdp, axis=axis, tiled=True) if fsdp else w
        saves_products = lambda primitive, *_, **__: primitive.name in ("matmul", "axis_sum")
        own = partial(mlps, gathered=gathered, summed=lambda y: lax.psum(y, "model"))
        return lax.psum(fl.checkpoint(own, policy=saves_products)(weights, x), "data")

    manual = fl.shard_map(fl.grad(by_hand), mesh=mesh, in_specs=(specs, P("data")), out_specs=specs)
    with mesh:
        automatic = fl.jit(fl.grad(mlps), out_shardings=specs)
        program, _ = local(automatic, weights, x)
        whole = automatic.trace(weights, x).cost_analysis()["flops"]
    assert costs(program)["flops"] == pytest.approx(whole / 8, rel=0.05)
    assert (
        0 < sent(compile_program(program, {}, Target())) < 1.1 * sent(plan_of(manual, weights, x))
    )


@pytest.mark.parametrize(
    "parts",
    [
        lambda h: jnp.split(h, 2, -1),
        lambda h: (h[:, :4096], h[:, 4096:]),
        lambda h: h.reshape(-1, 2, 4096).swapaxes(0, 1),
    ],
)
def test_the_parts_of_a_fused_weights_output_are_traded_and_not_gathered(parts):
    def loss(up, down, x):
        gate, hidden = parts(x @ up)
        return (((nn.silu(gate) * hidden) @ down) ** 2).sum()

    mesh = AbstractMesh([8], ["model"])
    weights = array(mesh, P(None, "model"), 1024, 8192), array(mesh, P("model"), 4096, 1024)
    plan = plan_of(fl.grad(loss, (0, 1, 2)), *weights, array(mesh, P(), 512, 1024))
    assert kinds(plan).keys() == {"permute", "all_reduce"}


def test_a_batch_stays_split_whichever_side_of_a_product_it_is_on():
    mesh = AbstractMesh([8], ["data"])
    loss = lambda w, x: jnp.tanh(fl.vmap(lambda row: w @ row)(x)).sum()
    w, x = array(mesh, P("data"), 256, 128), array(mesh, P("data"), 64, 128)
    plan = plan_of(lambda w, x: w - fl.grad(loss)(w, x), w, x)
    assert kinds(plan) == {"all_gather": 1, "reduce_scatter": 1}


def test_attention_over_a_split_sequence_goes_by_heads():
    q = array(AbstractMesh([8], ["tokens"]), P(None, "tokens"), 1, 8192, 8, 128)
    attend = fl.jit(partial(nn.attention, causal=True), out_shardings=q.sharding)
    assert kinds(plan_of(attend, q, q, q)) == {"all_to_all": 4}


def test_a_recurrent_weights_gradient_is_summed_once_after_the_scan():
    mesh = AbstractMesh([8], ["data"])
    loss = lambda w, xs: lax.scan(lambda h, x: (jnp.tanh(h @ w + x), None), xs[0], xs)[0].sum()
    w, xs = array(mesh, P(), 128, 128), array(mesh, P(None, "data"), 20, 64, 128)
    assert kinds(plan_of(fl.grad(loss), w, xs)) == {"all_reduce": 1}


def test_explain_gives_the_cause_of_each_collective():
    mesh = AbstractMesh([8], ["data"])

    def work(x, w):
        same = fl.pure_callback(lambda y: y, fl.ShapeDtypeStruct(x.shape, x.dtype), x)
        return same, (x @ w).max(), x.sum(0)

    explained = profiler.explain(work, *[array(mesh, P("data"), 64, 64)] * 2)
    causes = {step.cause for step in explained.steps if step.kind.startswith("all_")}
    assert causes == {
        "bf16[64,64] is resharded for pure_callback, which has no sharding rule",
        "bf16[64,64] is resharded for matmul",
        "bf16[] is a maximum over a sharded axis",
        "f32[64] is a sum over a sharded axis",
    }
    assert all(cause in explained.report() for cause in causes)


def test_on_one_device_shardings_leave_the_program_as_it_is():
    mesh, x = fl.make_mesh([1, 1], ["data", "model"]), jnp.ones((4, 4))
    with fl.set_mesh(mesh):
        constrained = lambda x: lax.with_sharding_constraint(x @ x, P("model"))
        sharded = fl.jit(constrained, in_shardings=P("data"), out_shardings=P(None, "model"))
        assert sharded.trace(x).as_text() == fl.jit(lambda x: x @ x).trace(x).as_text()
        assert sharded(fl.device_put(x, P("data"))).device is x.device


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"in_shardings": (P("data"), P())}, ValueError, "in_shardings must be a tree prefix"),
        ({"out_shardings": P(None, "data")}, ValueError, "does not divide over the 8 ranks"),
        ({"out_shardings": P("model")}, ValueError, "must name axes of"),
        ({"in_shardings": P(None, None, "data")}, ValueError, "more entries than"),
        ({"out_shardings": P("data")}, RuntimeError, "python -m fuselet --nproc 8"),
    ],
)
def test_mistakes_are_named(options, error, message):
    with AbstractMesh([8], ["data"]), pytest.raises(error, match=message):
        fl.jit(lambda x: 2 * x, **options)(jnp.ones((8, 3)))
