"""Freezing, LoRA and mixed precision, and the slips of people who come from PyTorch."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import layers, optim, parallel, quant, random

KEY = random.key(0)
TOKENS = np.random.default_rng(0).integers(16, size=(4, 9))


def llama(dtype=jnp.float32):
    return layers.Llama(layers.LlamaConfig(16, 8, 32, 2, 2, 32), dtype=dtype, key=KEY)


def trained(model, steps):
    optimizer = optim.chain(optim.clip_by_global_norm(1.0), optim.adamw(0.02, weight_decay=0.1))

    @fl.jit
    def step(model, state):
        loss_of = lambda model: model.compute_loss(TOKENS[:, :-1], TOKENS[:, 1:])
        loss, grads = fl.value_and_grad(loss_of)(model)
        updates, state = optimizer.update(grads, state, model)
        return optim.apply_updates(model, updates), state, loss

    state, losses = optimizer.init(model), []
    for _ in range(steps):
        model, state, loss = step(model, state)
        losses.append(float(loss))
    return model, state, losses


def moved(before, after):
    old = before.state_dict()
    return {name for name, x in after.state_dict().items() if not np.array_equal(x, old[name])}


def test_frozen_arrays_stay_and_have_no_state():
    model = layers.unfreeze(layers.freeze(llama(), "blocks", "tokens"), "blocks.1.mlp.*.weight")
    after, state, _ = trained(model, 1)
    learning = {f"blocks.1.mlp.{name}.weight" for name in ("norm", "up", "down")}
    assert moved(model, after) == learning | {"norm.weight", "head.weight"}
    assert sum(x.size for x in fl.tree.leaves(state) if x.ndim) == 2 * model.num_parameters()
    assert fl.tree.structure(layers.unfreeze(model)) == fl.tree.structure(llama())


@pytest.mark.parametrize("compiled", [lambda f: f, fl.jit])
def test_frozen_arrays_have_gradients_of_zero(compiled):
    model = layers.freeze(llama(), "blocks", "tokens")
    grads = fl.grad(compiled(lambda m: m.compute_loss(TOKENS[:, :-1], TOKENS[:, 1:])))(model)
    assert moved(grads, fl.tree.map(jnp.zeros_like, grads)) == {"norm.weight", "head.weight"}
    halved = compiled(lambda m: layers.tree_at(lambda m: m.tokens.weight, m, m.tokens.weight / 2))
    assert moved(model, halved(model)) == {"tokens.weight"}


@pytest.mark.parametrize("recipe", [None, quant.Float8CurrentScaling(), quant.NVFP4BlockScaling()])
def test_lora_trains_only_its_adapters_and_merges(recipe):
    base = quant.quantize_model(llama(), recipe) if recipe else llama()
    model = layers.add_lora(base, "*.attention", "blocks.0.mlp.up", rank=4, alpha=8, key=KEY)
    np.testing.assert_array_equal(model(TOKENS[:, 1:]), base(TOKENS[:, 1:]))
    after, _, losses = trained(model, 6)
    assert losses[-1] < losses[0] - 0.1
    assert moved(model, after) == dict(model.named_parameters()).keys()
    assert len(model.parameters()) == 10 and all(".lora." in x for x in moved(model, after))
    merged = layers.merge_lora(after)
    assert not any("lora" in name for name in merged.state_dict())
    with fl.default_matmul_precision("highest"):
        np.testing.assert_allclose(merged(TOKENS[:, 1:]), after(TOKENS[:, 1:]), atol=1e-4)


def test_mixed_precision_of_tokens_and_of_floats():
    model = layers.mixed_precision(layers.freeze(llama(jnp.bfloat16), "head"))
    assert model(TOKENS[:, 1:]).dtype == model.create_cache(1).keys[0].dtype == jnp.bfloat16
    after = trained(model, 1)[0]
    assert {x.dtype.name for x in after.parameters()} == {"float32"}
    assert after.head.weight.dtype == jnp.bfloat16
    for layer, x in [
        (layers.Embedding(16, 4, key=KEY), TOKENS),
        (layers.Sequential([layers.Linear(9, 2, key=KEY), layers.LayerNorm(2)]), TOKENS / 2),
        (layers.Conv1d(4, 2, 3, key=KEY), TOKENS / 2),
    ]:
        assert layers.mixed_precision(layer, jnp.float16)(x).dtype == jnp.float16


def test_a_quantised_array_is_updated_in_its_own_layout():
    quantizer, x = quant.MXFP8Quantizer(), random.normal(KEY, (32, 3))
    old = quant.quantize(jnp.zeros((32, 3), jnp.bfloat16), quantizer, axis=0)
    new = fl.jit(quantizer.update_quantized, donate_argnums=1)(x, old)
    expected = quant.quantize(x, quantizer, axis=0).dequantize(jnp.bfloat16)
    np.testing.assert_array_equal(new.dequantize(), expected, strict=True)


class Forward(layers.Module):
    def forward(self, x):
        return x


def adapted():
    return layers.add_lora(llama(), key=KEY)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: layers.freeze(llama(), "layers.0"), "no array matches 'layers.0'"),
        (lambda: layers.freeze(llama(), ["tokens"]), "a pattern is a string"),
        (lambda: layers.freeze({"w": jnp.ones(2)}), "optim.masked"),
        (lambda: layers.add_lora(llama(), "q_proj", key=KEY), "no Linear matches 'q_proj'"),
        (lambda: layers.add_lora(adapted(), key=KEY), "has a LoRA already"),
        (lambda: layers.merge_lora(parallel.tensor_parallel(adapted(), "x")[0]), "takes no LoRA"),
        (lambda: layers.mixed_precision(llama(), jnp.float8_e4m3fn), "quant.autocast"),
        (lambda: optim.adamw(llama(), 1e-3), r"optimizer\.init\(model\)"),
        (lambda: layers.Sequential(layers.ReLU(), layers.ReLU()), "one list of layers"),
        (lambda: layers.Linear(2, 2, bias=False, key=KEY), "`use_bias=`, not `bias=`"),
        (lambda: Forward()(1), "name that method `__call__`"),
    ],
)
def test_slips_are_explained(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
