"""Models from the hub's folders against what `tools/record_pretrained.py` recorded."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import fuselet as fl
import fuselet.numpy as jnp
from fuselet import io, layers, parallel, quant, random
from transformers_api import formulas
from transformers_api.hub_models import RECORDING, SETTINGS, SMOL, TOKENS, write_folder

RECORDED = np.load(RECORDING)
run = fl.jit(lambda model, *args, **options: model(*args, **options))


def assert_logits(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("name", SETTINGS)
def test_an_architecture_loads_runs_and_saves(name, tmp_path):
    weights, model = write_folder(tmp_path, name), io.load_pretrained(tmp_path)
    assert_logits(run(model, TOKENS), RECORDED[name])
    _, cache = run(model, TOKENS[:, :11], cache=model.create_cache(2, 16).advance(11, 11))
    assert_logits(run(model, TOKENS[:, 11:], cache=cache.advance())[0], RECORDED[name][:, 11:])

    io.save_pretrained(tmp_path / "again", model)
    np.testing.assert_equal(load_file(tmp_path / "again" / "model.safetensors"), weights)
    settings = json.loads((tmp_path / "again" / "config.json").read_text())
    assert (settings["model_type"], settings["eos_token_id"]) == (SETTINGS[name]["model_type"], 3)
    assert_logits(run(io.load_pretrained(tmp_path / "again"), TOKENS), RECORDED[name])


def test_smollm2(pytestconfig):
    if pytestconfig.option.simulate:
        pytest.skip("SmolLM2 is too large for the simulator")
    hub = pytest.importorskip("huggingface_hub")
    try:
        folder = hub.snapshot_download(SMOL, allow_patterns=["config.json", "model.safetensors"])
    except OSError as error:
        pytest.skip(f"the model hub cannot be reached: {error}")
    model, tokens, lengths = (
        io.load_pretrained(folder),
        *(RECORDED[name] for name in ("smol_tokens", "smol_lengths")),
    )
    assert_logits(model(tokens[:1])[0, :, :: int(RECORDED["stride"])], RECORDED["smol_logits"])
    rows = [row[lengths.max() - n :].tolist() for row, n in zip(tokens, lengths, strict=True)]
    new = tokens.shape[1] - int(lengths.max())
    assert [x.tolist() for x in model.generate([row[:-new] for row in rows], new, 0)] == rows


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model,
        parallel.tensor_parallel,
        lambda model: formulas.randomised(layers.add_lora(model, rank=2, key=random.key(1))),
    ],
    ids=["plain", "split", "adapted"],
)
@pytest.mark.parametrize(
    "make",
    [
        lambda key: layers.GPT(layers.GPTConfig(19, 16, 16, 2, 1), key=key),
        lambda key: layers.Llama(layers.LlamaConfig(19, 16, 16, 4, 1, 8, 2, window=3), key=key),
    ],
    ids=["gpt", "llama"],
)
def test_a_model_of_ours_is_saved_whole(make, change, tmp_path):
    plain = formulas.randomised(make(random.key(0)))
    is_split = change is parallel.tensor_parallel
    model = change(plain, "model")[0] if is_split else change(plain)
    io.save_pretrained(tmp_path, model)
    assert_logits(io.load_pretrained(tmp_path)(TOKENS), (plain if is_split else model)(TOKENS))


def test_narrow_and_quantised_weights_are_saved(tmp_path):
    write_folder(tmp_path, "llama2")
    model = io.load_pretrained(tmp_path, dtype=jnp.bfloat16)
    model = quant.quantize_model(model, quant.Float8CurrentScaling())
    io.save_pretrained(tmp_path, model)
    saved = io.load(tmp_path / "model.safetensors")["lm_head.weight"]
    np.testing.assert_array_equal(saved, model.head.weight.dequantize(), strict=True)


def test_a_tied_head_may_be_stored_too_if_it_is_the_same(tmp_path):
    weights = write_folder(tmp_path, "llama3")
    table, path = weights["model.embed_tokens.weight"], tmp_path / "model.safetensors"
    save_file(weights | {"lm_head.weight": table.copy()}, path)
    assert io.load_pretrained(tmp_path).head is None
    save_file(weights | {"lm_head.weight": -table}, path)
    with pytest.raises(ValueError, match=r"has the weight lm_head\.weight"):
        io.load_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gemma"}, "model_type='gemma'"),
        ({"hidden_act": "gelu"}, "hidden_act='gelu'"),
        ({"quantization_config": {"bits": 4}}, "quantization_config="),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor=0.5"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_type='dynamic'"),
        ({"rope_scaling": {"type": "yarn", "factor": 2, "mscale": 1}}, "mscale in its RoPE"),
        ({"num_hidden_layers": 1}, "has the weight layers.1"),
        ({"mlp_bias": True}, "lacks the weight layers.0.mlp.gate_proj.bias"),
    ],
)
def test_what_would_be_ignored_is_named(changes, message, tmp_path):
    write_folder(tmp_path, "llama2", **changes)
    with pytest.raises(ValueError, match=message):
        io.load_pretrained(tmp_path)


def test_a_folder_is_not_a_file(tmp_path):
    with pytest.raises(IsADirectoryError, match="load_pretrained"):
        io.load(tmp_path)
