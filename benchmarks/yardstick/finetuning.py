"""A LoRA step and `generate` on Llama 3.2 1B, beside transformers and peft under torch.compile.

    finetuning.py [WORKLOAD ...]

The weights are random and in bfloat16. Every linear layer of the blocks has a float32 adapter,
which AdamW trains. peft has one for each of q, k, v, gate and up, where fuselet has one for each
fused matrix. Generation is greedy and includes the prefill. transformers has a static KV cache,
with which it compiles its decoding step into a CUDA graph. Each row has a process of its own.
"""

import argparse
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from run import seconds
from sizes import TINY

VOCAB, WIDTH, HEADS, KV_HEADS, LAYERS, HIDDEN = (
    (256, 64, 4, 2, 2, 128) if TINY else (128256, 2048, 32, 8, 16, 8192)
)
RANK, RATE, ROPE_BASE, LONGEST = 16, 1e-4, 500000.0, 8192
LENGTH, PROMPT, NEW_TOKENS = (16, 8, 4) if TINY else (1024, 128, 128)
# The shape of each workload's tokens.
WORKLOADS = {"lora_step": (4, LENGTH), "generate_1": (1, PROMPT), "generate_32": (32, PROMPT)}


def in_fuselet(name, tokens):
    import fuselet as fl
    from fuselet import layers, optim

    sizes = VOCAB, LONGEST, WIDTH, HEADS, LAYERS, HIDDEN, KV_HEADS
    config = layers.LlamaConfig(*sizes, rope_base=ROPE_BASE, tied=True)
    key, tokens = fl.random.key(0), fl.numpy.asarray(tokens)
    model = layers.Llama(config, dtype=fl.numpy.bfloat16, key=key)
    if name != "lora_step":
        return lambda: model.generate(tokens, NEW_TOKENS, temperature=0), fl.block_until_ready
    model = layers.mixed_precision(layers.add_lora(model, "blocks", rank=RANK, key=key))
    optimizer = optim.adamw(RATE)
    state = optimizer.init(model)

    @fl.jit(donate_argnums=(0, 1))
    def update(model, state, tokens):
        loss_of = lambda model: model.compute_loss(tokens[:, :-1], tokens[:, 1:])
        loss, grads = fl.value_and_grad(loss_of)(model)
        updates, state = optimizer.update(grads, state, model)
        return optim.apply_updates(model, updates), state, loss

    def step():
        nonlocal model, state
        model, state, loss = update(model, state, tokens)
        return loss

    return step, fl.block_until_ready


def in_transformers(name, tokens):
    import peft
    import torch
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=VOCAB,
        hidden_size=WIDTH,
        intermediate_size=HIDDEN,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        num_key_value_heads=KV_HEADS,
        max_position_embeddings=LONGEST,
        rope_theta=ROPE_BASE,
        tie_word_embeddings=True,
        eos_token_id=None,
    )
    with torch.device("cuda" if torch.cuda.is_available() else "cpu") as device:
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        tokens = torch.tensor(tokens)
    if name != "lora_step":
        options = {"max_new_tokens": NEW_TOKENS, "cache_implementation": "static"}
        model.eval()
        return lambda: model.generate(tokens, do_sample=False, **options), torch.Tensor.cpu
    model = peft.get_peft_model(model, peft.LoraConfig(r=RANK, target_modules="all-linear"))
    adapters = [x for x in model.parameters() if x.requires_grad]
    optimizer, compiled = torch.optim.AdamW(adapters, RATE, fused=True), torch.compile(model)

    def step():
        with torch.autocast(device.type, torch.bfloat16):
            loss = compiled(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step, torch.Tensor.cpu


def prepared(build, name):
    """A warm step, the function that waits for its result, and the seconds of its first call."""
    step, wait = build(name, np.random.default_rng(0).integers(VOCAB, size=WORKLOADS[name]))
    first = seconds(step, wait, 1)
    seconds(step, wait, 2)
    return step, wait, first


def milliseconds(step, wait):
    calls = max(1, int(0.3 / seconds(step, wait, 1)))
    return 1e3 * statistics.median(seconds(step, wait, calls) for _ in range(3))


def measure(build, name):
    step, wait, first = prepared(build, name)
    return milliseconds(step, wait), first


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", default=WORKLOADS)
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for name in parser.parse_args().names:
            ours, theirs = pool.map(measure, (in_fuselet, in_transformers), [name] * 2)
            rows = (f"{ms:8.2f} ms, first {first:5.1f} s" for ms, first in (ours, theirs))
            text = "{:12} fuselet {}  transformers {}  speed {:.2f}"
            print(text.format(name, *rows, theirs[0] / ours[0]), flush=True)


if __name__ == "__main__":
    main()
