"""Estimate how GPT-2's data-parallel training scales, from its plan's bytes. It needs no GPU.

Nothing here is timed. A step's compute is taken as 40% of an H100's dense bfloat16 peak, and a
collective as its bytes over the slowest link of its ring, without latency.
"""

import sys
from pathlib import Path

import numpy as np

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import lax, layers, optim, parallel, random
from fuselet._api.mesh_device import for_one_rank
from fuselet._compiler.plan import GemmStep, Target
from fuselet._cuda.backend import compile_program

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from compiler.planning import sent_bytes

BATCH = 16  # For each GPU.
FLOPS = 0.4 * 989e12
# Bytes a second in one direction: NVLink 4 within a machine, and one port of NDR InfiniBand
# (400 Gb/s) between them. docs/parallel.md cites the source.
LINKS = {8: 450e9, 64: 50e9}
CONFIG = layers.GPTConfig(compute_dtype=jnp.bfloat16)
OPTIMIZER = optim.adamw(6e-4)


def start():
    model = layers.GPT(CONFIG, key=random.key(0))
    return model, OPTIMIZER.init(model)


def step(model, state, batch):
    grads = lax.pmean(fl.grad(layers.GPT.compute_loss)(model, *batch), "data")
    updates, state = OPTIMIZER.update(grads, state, model)
    return optim.apply_updates(model, updates), state


def main():
    model, state = fl.eval_shape(start)
    weights, length = sum(x.size for x in fl.tree.leaves(model)), CONFIG.max_seq_len
    attention = CONFIG.num_layers * length * CONFIG.d_model
    compute = 6 * (weights + attention) * BATCH * length / FLOPS
    print(f"Compute: {1e3 * compute:.1f} ms a step.")
    print("GPUs  buckets  MB sent  on the link  no overlap  with overlap")
    for ranks, speed in LINKS.items():
        mesh = fl.sharding.Mesh(np.arange(ranks), "data")
        rows = fl.NamedSharding(mesh, fl.P("data"))
        tokens = fl.ShapeDtypeStruct((ranks * BATCH, length), jnp.int32, sharding=rows)
        update = parallel.data_parallel(step, mesh, donate_argnums=(0, 1))
        traced = update.trace(model, state, (tokens, tokens))
        program, donated, _ = for_one_rank(traced._program, traced._donated, traced.shardings)
        steps = compile_program(program, donated, Target()).steps
        sent = list(map(sent_bytes, steps))
        last = max(n for n, each in enumerate(steps) if isinstance(each, GemmStep))
        early, late = sum(sent[:last]) / speed, sum(sent[last:]) / speed
        # Only the buckets that are sent before the last GEMM can overlap with the backward pass.
        exposed = late + max(early - 2 / 3 * compute, 0)
        shares = [f"{compute / (compute + wait):12.0%}" for wait in (early + late, exposed)]
        sizes = f"{ranks:4}{np.count_nonzero(sent):9}{sum(sent) / 1e6:9.0f}"
        print(f"{sizes}{1e3 * (early + late):10.1f} ms{shares[0]}  {shares[1]}")


if __name__ == "__main__":
    main()
