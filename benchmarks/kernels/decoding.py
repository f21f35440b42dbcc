"""The time of one token of Llama 3.2 1B, with its layers' weights in bfloat16, FP8 and FP4.

Each sequence has 512 tokens in its cache. The tied embedding table stays in bfloat16.
"""

import argparse
import statistics
import timeit

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import layers, quant, random
from fuselet._module import changed
from fuselet.layers._kv_cache import in_step, with_every_row

RECIPES = {"bf16": None, "fp8": quant.Float8CurrentScaling(), "fp4": quant.NVFP4BlockScaling()}
CACHED, CAPACITY = 512, 1024


def llama(precision, num_layers=16):
    sizes = {"vocab_size": 128256, "d_model": 2048, "d_ff": 8192, "num_layers": num_layers}
    config = layers.LlamaConfig(**sizes, num_heads=32, num_kv_heads=8, rope_base=5e5, tied=True)
    model = layers.Llama(config, dtype=jnp.bfloat16, key=random.key(0)).eval()
    return quant.quantize_model(model, RECIPES[precision]) if RECIPES[precision] else model


def decoder(model, batch):
    """A function that decodes one greedy token for each sequence, always at the same position."""

    @fl.jit(donate_argnums=1)
    def decode(model, pools, tokens, lengths):
        cache = changed(empty, lengths_before_step=lengths, lengths=lengths + 1, **pools)
        logits, cache = model(tokens[:, None], cache=cache)
        return {"keys": cache.keys, "values": cache.values}, logits[:, 0].argmax(-1)

    empty = in_step(with_every_row(model.create_cache(batch, CAPACITY)), 0, 1, (batch, 1))
    pools = fl.tree.map(jnp.copy, {"keys": empty.keys, "values": empty.values})
    tokens, lengths = jnp.arange(batch), jnp.full(batch, CACHED)

    def step():
        nonlocal pools, tokens
        pools, tokens = decode(model, pools, tokens, lengths)
        return tokens

    return step


def milliseconds(step, calls=100):
    def batch():
        for _ in range(calls):
            tokens = step()
        fl.block_until_ready(tokens)

    return 1e3 * statistics.median(timeit.repeat(batch, number=1, repeat=5)) / calls


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 4, 16, 32, 64])
    models = {precision: llama(precision) for precision in RECIPES}
    for batch in parser.parse_args().batches:
        times = {name: milliseconds(decoder(model, batch)) for name, model in models.items()}
        shown = (f"{name} {ms:6.3f} ms ({times['bf16'] / ms:.2f}x)" for name, ms in times.items())
        print(f"batch {batch:3}", *shown, sep="   ", flush=True)
