"""GPT against its formula and against `transformers`, and generation against plain loops."""

import json

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import io, layers, random
from layers_api.against_torch import F, assert_close, key, torch
from transformers_api import formulas

CONFIG = layers.GPTConfig(vocab_size=23, max_seq_len=16, d_model=16, num_heads=2, num_layers=2)
TOKENS = np.random.default_rng(0).integers(23, size=(2, 6))


@pytest.fixture(scope="module")
def model():
    model = formulas.randomised(layers.GPT(CONFIG, key=key()))
    # Strong positions keep greedy text from settling on one token.
    return layers.tree_at(lambda m: m.positions.weight, model, replace_fn=lambda x: 9 * x)


def formula(p):
    x = p["tokens.weight"][torch.tensor(TOKENS)] + p["positions.weight"][:6]
    for layer in range(2):
        x = formulas.transformer(formulas.inside(p, f"blocks.{layer}"), x, None, 2)
    return formulas.norm(p, "norm", x) @ p["tokens.weight"].T


def test_logits_and_loss(model):
    formulas.compare(model, formula, tokens=TOKENS)
    logits = torch.tensor(np.asarray(model(TOKENS))).flatten(0, 1)
    expected = F.cross_entropy(logits, torch.tensor(TOKENS[::-1].ravel()))
    assert_close(model.compute_loss(TOKENS, TOKENS[::-1]), expected)


def test_the_default_is_gpt2():
    counts = []
    fl.eval_shape(lambda: counts.append(layers.GPT(layers.GPTConfig(), key=key()).num_params()))
    assert counts == [124_439_808]


@pytest.mark.parametrize("page_size", [None, 3])
def test_greedy_tokens_are_the_likeliest_without_a_cache(model, page_size):
    seen = []
    tokens = model.generate(TOKENS, 10, 0, page_size=page_size, on_tokens=seen.append)
    np.testing.assert_array_equal(tokens[:, :6], TOKENS)
    np.testing.assert_array_equal(tokens[:, 6:], model(tokens).argmax(-1)[:, 5:-1])
    np.testing.assert_array_equal(tokens[:, 6:], np.stack(seen, 1))
    assert len(np.unique(tokens[0, 6:])) > 2


@pytest.mark.parametrize("count", [0, 1])
def test_few_tokens(model, count):
    expected = model.generate(TOKENS, 3, 0)[:, : 6 + count]
    np.testing.assert_array_equal(fl.jit(lambda x: model.generate(x, count, 0))(TOKENS), expected)


@pytest.mark.parametrize(("temperature", "top_k"), [(0.6, 0), (2.0, 3)])
def test_draws_follow_the_softmax(model, temperature, top_k):
    prompts = np.tile(TOKENS[:1, :1], (2000, 1))
    tokens = np.asarray(model.generate(prompts, 2, temperature, top_k, key=key()))
    logits = np.asarray(model(tokens[:, :2]))
    least = np.sort(logits)[..., -top_k, None]  # The smallest of all, if top_k is 0.
    chances = np.exp(logits / temperature) * (logits >= least)
    chances, drawn = chances / chances.sum(-1, keepdims=True), np.eye(23)[tokens[:, 1:]]
    assert not drawn[chances == 0].any()
    pairs = lambda second: drawn[:, 0].T @ second / len(drawn)
    np.testing.assert_allclose(drawn[:, 0].mean(0), chances[0, 0], atol=0.035)
    np.testing.assert_allclose(pairs(drawn[:, 1]), pairs(chances[:, 1]), atol=0.02)


def test_dropout_trains_but_does_not_generate():
    config = layers.GPTConfig(23, 16, 16, 2, 1, d_ff=8, dropout=0.5, compute_dtype=jnp.bfloat16)
    model = formulas.randomised(layers.GPT(config, key=key()))
    first, second = (model(TOKENS, key=random.key(seed)) for seed in (1, 2))
    assert first.dtype == jnp.bfloat16 and (first != second).any()
    np.testing.assert_array_equal(model.generate(TOKENS, 2, 0), model.eval().generate(TOKENS, 2, 0))


def test_bad_input_is_named(model):
    long_cache = layers.KVCache.create(2, 2, 17, 2, 8).pre_step({0: 6, 1: 6})
    cases = {
        "17 tokens are more than the model's max_seq_len, 16": lambda: model(
            np.zeros((1, 17), int)
        ),
        "6 tokens and 11 new are more than": lambda: model.generate(TOKENS, 11, 0),
        "max_sequence_length, 17, is more than": lambda: model(TOKENS, cache=long_cache),
        "1 layers, but the model has 2": lambda: model(
            TOKENS, cache=layers.KVCache.create(1, 2, 8, 2, 8)
        ),
        "must be integers": lambda: model(TOKENS / 2),
        "needs a `key=`": lambda: model.generate(TOKENS, 2),
        "`temperature` must be": lambda: model.generate(TOKENS, 2, -1.0),
        "`top_k` must be": lambda: model.generate(TOKENS, 2, 0, -1),
        r"needs tokens \[batch, length\]": lambda: model.generate(TOKENS[:, :0], 2, 0),
        "token 23 is outside a vocabulary of 23": lambda: model.generate([[23]], 2, 0),
    }
    for message, call in cases.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_bad_folders_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="config.json"):
        io.load_gpt2(tmp_path)
    io.save(tmp_path / "model.safetensors", {"other": jnp.zeros(1)})
    sizes = {"vocab_size": 8, "n_positions": 8, "n_embd": 8, "n_head": 1, "n_layer": 1}
    cases = {
        "is not JSON": "{",
        "must hold a JSON object": "[]",
        "lacks .'vocab_size'": "{}",
        "has model_type='bert'": '{"model_type": "bert"}',
        "lacks the weight wte.weight": json.dumps(sizes),
        "config.json has n_embd='8'": json.dumps(sizes | {"n_embd": "8"}),
    }
    for message, text in cases.items():
        (tmp_path / "config.json").write_text(text)
        with pytest.raises(ValueError, match=message):
            io.load_gpt2(tmp_path)


def test_a_folder_of_shards_loads_and_must_fit_its_config(tmp_path, monkeypatch):
    shapes = {"wte": (5, 4), "wpe": (6, 4), "ln_f": (4,)}
    block = {"ln_1": (4,), "attn.c_attn": (4, 12), "attn.c_proj": (4, 4)}
    block |= {"ln_2": (4,), "mlp.c_fc": (4, 16), "mlp.c_proj": (16, 4)}
    shapes |= {f"h.{n}.{name}": shape for n in range(2) for name, shape in block.items()}
    draw = np.random.default_rng(0).random
    weights = {f"{name}.weight": draw(shape, np.float32) for name, shape in shapes.items()}
    biases = {f"{name}.bias": np.zeros(shape[-1], np.float32) for name, shape in shapes.items()}
    del biases["wte.bias"], biases["wpe.bias"]
    io.save(tmp_path / "1.safetensors", weights)
    io.save(tmp_path / "2.safetensors", biases)
    places = dict.fromkeys(weights, "1.safetensors") | dict.fromkeys(biases, "2.safetensors")
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    monkeypatch.setenv("HOME", str(tmp_path))

    def load(**changes):
        sizes = {"vocab_size": 5, "n_positions": 6, "n_embd": 4, "n_head": 1, "n_layer": 2}
        (tmp_path / "config.json").write_text(json.dumps(sizes | changes))
        return io.load_gpt2("~")

    model = load(activation_function="gelu_pytorch_tanh")
    np.testing.assert_array_equal(model.blocks[1].mlp.up.weight.T, weights["h.1.mlp.c_fc.weight"])
    with pytest.raises(ValueError, match="has the weight h.1.* 1 layers have no place"):
        load(n_layer=1)
    with pytest.raises(ValueError, match=r"c_fc.weight as \(4, 16\), but .* \(4, 8\)"):
        load(n_inner=8)
    (tmp_path / "model.safetensors.index.json").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(FileNotFoundError, match="pickles"):
        load()


@pytest.mark.gpu
def test_random_weights_give_the_logits_of_transformers(cuda_device, tmp_path):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    theirs = transformers.GPT2LMHeadModel(transformers.GPT2Config()).eval()
    tokens = torch.randint(50257, (2, 70))
    with torch.no_grad():
        for parameter in theirs.parameters():  # Or the biases would be 0, and the gains 1.
            parameter += 0.02 * torch.randn_like(parameter)
        expected = theirs(tokens).logits.numpy()
    theirs.save_pretrained(tmp_path)
    model, run, tokens = io.load_gpt2(tmp_path), fl.jit(layers.GPT.__call__), tokens.numpy()
    np.testing.assert_allclose(run(model, tokens), expected, rtol=0, atol=1e-3)
    for page_size in None, 16:
        cache = model.create_cache(2, page_size=page_size)
        for start, end in (0, 69), (69, 70):
            cache = cache.pre_step(dict.fromkeys([0, 1], end - start))
            logits, cache = run(model, tokens[:, start:end], cache=cache)
            np.testing.assert_allclose(logits, expected[:, start:end], rtol=0, atol=1e-3)
