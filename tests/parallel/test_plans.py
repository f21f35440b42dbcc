"""What one rank of eight would run on an H100: which collectives, and what runs beside them."""

from functools import partial

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as jnp
from compiler.planning import beside, has_product, sent_bytes
from fuselet import NamedSharding, P, lax, layers, nn, optim, parallel, profiler, random
from fuselet._api.mesh_device import for_one_rank
from fuselet._compiler.plan import Target, step_name
from fuselet._core import job
from fuselet._cuda.backend import compile_program
from fuselet._spmd.ordering import BUCKET_BYTES

RANKS = 8
MESH = fl.sharding.Mesh(np.arange(RANKS), "data")


def array(*shape, spec=None, dtype=jnp.bfloat16):
    return fl.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(MESH, spec or P()))


def plan_of(function, *args):
    traced = (function if hasattr(function, "trace") else fl.jit(function)).trace(*args)
    program, donated, _ = for_one_rank(traced._program, traced._donated, traced.shardings)
    return compile_program(program, donated, Target())


def training(shard_state):
    optimizer = optim.chain(optim.clip_by_global_norm(1.0), optim.adamw(1e-3))

    def start():
        keys = random.split(random.key(0), 4)
        model = layers.Sequential([layers.FeedForward(1024, 4096, key=key) for key in keys])
        return model, optimizer.init(model)

    def step(model, state, x):
        grads = fl.grad(lambda m: jnp.mean(m(x).astype(jnp.float32) ** 2))(model)
        updates, state = optimizer.update(lax.pmean(grads, "data"), state, model)
        return optim.apply_updates(model, updates), state

    spec = P("data") if shard_state else None
    state = fl.tree.map(
        lambda x: array(*x.shape, spec=spec if x.shape else None, dtype=x.dtype),
        fl.eval_shape(start),
    )
    update = parallel.data_parallel(step, MESH, shard_state=shard_state, donate_argnums=(0, 1))
    return plan_of(update, *state, array(RANKS * 4096, 1024, spec=P("data")))


@pytest.mark.parametrize("shard_state", [False, True])
def test_buckets_travel_during_the_backward_pass(shard_state):
    plan, kind = training(shard_state), "reduce_scatter" if shard_state else "all_reduce"
    *early, _ = buckets = [pair for pair in beside(plan) if pair[0].kind == kind]
    assert 2 < len(buckets) < 8  # For 16 gradients.
    for bucket, steps in early:
        assert bucket.origin.buffer.type.nbytes >= BUCKET_BYTES
        assert has_product(steps)
    assert len(plan.overwritten) == len(plan.outputs)


def test_explain_lists_collectives(capsys):
    total = fl.shard_map(
        lambda x: lax.psum(x, "data"), mesh=MESH, in_specs=P("data"), out_specs=P()
    )
    profiler.explain(total, array(RANKS, 128, spec=P("data")))
    assert "all_reduce" in capsys.readouterr().out


def test_every_rank_plans_the_same_collectives(monkeypatch):
    def own(q, w):
        y = nn.attention(q, q, q, causal=True, context_axis="data").reshape(-1, 256)
        shifted = lax.ppermute(y, "data", [(0, 1)])
        return lax.psum(
            parallel.all_gather_matmul(shifted, w, "data", parallel.Overlap()).sum(), "data"
        )

    def collectives(rank):
        monkeypatch.setattr(job, "current", job.Job(rank, RANKS))
        specs = P(None, "data"), P()
        spread = fl.shard_map(fl.grad(own, (0, 1)), mesh=MESH, in_specs=specs, out_specs=specs)
        plan = plan_of(spread, array(1, RANKS * 256, 4, 64, spec=specs[0]), array(256, 256))
        return [(s.kind, s.count, s.pairs, s.source) for s, _ in beside(plan)]

    assert collectives(0) == collectives(1) == collectives(RANKS - 1)


def test_sharding_cuts_the_state_to_a_share():
    plain, sharded = training(False), training(True)
    sizes = [sum(x.type.nbytes for x in plan.outputs if x.type.shape) for plan in (plain, sharded)]
    assert sizes[0] == RANKS * sizes[1]
    # The weights are gathered in bfloat16, and all but the last two again for the backward pass.
    sent = [sum(map(sent_bytes, plan.steps)) for plan in (plain, sharded)]
    assert 0.75 * sent[0] < sent[1] < sent[0]


def test_keys_go_round_the_ring_beside_attention():
    attend, spec = partial(nn.attention, causal=True, context_axis="data"), P(None, "data")
    ring = fl.shard_map(attend, mesh=MESH, in_specs=spec, out_specs=spec)
    hops = beside(plan_of(ring, *[array(1, RANKS * 2048, 8, 128, spec=spec)] * 3))
    assert len(hops) == 2 * (RANKS - 1)
    for _, steps in hops:
        assert any("attention" in step_name(step) for step in steps)


@pytest.mark.parametrize("quantization", ["none", "fp8"])
@pytest.mark.parametrize("method", ["ring_exchange", "pipeline"])
@pytest.mark.parametrize(
    ("product", "specs"),
    [
        (parallel.all_gather_matmul, (P("data"), P("data"), P(None, "data"))),
        (parallel.matmul_reduce_scatter, (P(None, "data"), P(None, "data"), P("data"))),
    ],
)
def test_chunks_travel_beside_products(product, specs, method, quantization):
    own = partial(product, axis_name="data", overlap=parallel.Overlap(method, None, quantization))
    spread = fl.shard_map(own, mesh=MESH, in_specs=specs[:2], out_specs=specs[2])
    plan = plan_of(spread, array(16384, 8192, spec=specs[0]), array(8192, 8192, spec=specs[1]))
    chunks = [pair for pair in beside(plan) if pair[0].dtype != jnp.float32]  # Not their scales.
    assert {step.dtype.itemsize for step, _ in chunks} == {1 if quantization == "fp8" else 2}
    # A pipeline has to fill, or to drain.
    hidden = RANKS - 1 if method == "ring_exchange" else 3
    assert sum(has_product(steps) for _, steps in chunks) == hidden


def test_a_tensor_parallel_mlp_adds_up_once_in_each_direction():
    mlp = fl.eval_shape(
        lambda: parallel.tensor_parallel(layers.FeedForward(256, 1024, key=random.key(0)), "data")[
            0
        ]
    )
    specs = parallel.partition_specs(mlp)
    slopes = fl.grad(lambda m, x: (m(x) ** 2).sum(), (0, 1))
    spread = fl.shard_map(slopes, mesh=MESH, in_specs=(specs, P()), out_specs=(specs, P()))
    placed = fl.tree.map(lambda x, spec: array(*x.shape, spec=spec), mlp, specs)
    steps = beside(plan_of(spread, placed, array(512, 256)))
    assert [(step.kind, step.count) for step, _ in steps] == [("all_reduce", 512 * 256)] * 2
