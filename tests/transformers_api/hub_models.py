"""Small random models as the hub has them. `tools/record_pretrained.py` records their logits."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

RECORDING = Path(__file__).with_name("pretrained_recording.npz")
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = np.random.default_rng(0).integers(19, size=(2, 12))
SIZES = {
    "vocab_size": 19,
    "max_position_embeddings": 64,
    "hidden_size": 32,
    "intermediate_size": 24,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "num_hidden_layers": 2,
    "eos_token_id": 3,
}
STRETCHED = {"factor": 4.0, "original_max_position_embeddings": 16}
BLEND = {"low_freq_factor": 0.5, "high_freq_factor": 2.0}
SETTINGS = {
    "llama2": {"model_type": "llama", "num_key_value_heads": 2},
    "llama3": {
        "model_type": "llama",
        "tie_word_embeddings": True,
        "head_dim": 8,
        "rope_theta": 50.0,
        "rope_scaling": {"rope_type": "llama3", **STRETCHED, **BLEND},
    },
    "biased": {
        "model_type": "llama",
        "attention_bias": True,
        "mlp_bias": True,
        "rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 100.0},
    },
    "mistral": {"model_type": "mistral", "sliding_window": 4, "rms_norm_eps": 0.1},
    "qwen2": {
        "model_type": "qwen2",
        "use_sliding_window": True,
        "sliding_window": 3,
        "max_window_layers": 1,
        "rope_theta": 30.0,
        "rope_scaling": {"type": "yarn", "beta_fast": 2.0, "beta_slow": 0.25, **STRETCHED},
    },
}


def write_folder(folder, name, **changes):
    settings = SIZES | SETTINGS[name]
    head = settings.get("head_dim", 16)
    keys = head * settings["num_key_value_heads"]
    attention = {"q": (2 * head, 32), "k": (keys, 32), "v": (keys, 32), "o": (32, 2 * head)}
    mlp = {"gate": (24, 32), "up": (24, 32), "down": (32, 24)}
    linears = {f"self_attn.{x}_proj": shape for x, shape in attention.items()}
    linears |= {f"mlp.{x}_proj": shape for x, shape in mlp.items()}
    biased = {"biased": list(linears), "qwen2": list(linears)[:3]}.get(name, [])
    block = {f"{x}.weight": shape for x, shape in linears.items()}
    block |= {f"{x}.bias": linears[x][:1] for x in biased}
    block |= {"input_layernorm.weight": (32,), "post_attention_layernorm.weight": (32,)}
    shapes = {f"model.layers.{n}.{x}": shape for n in range(2) for x, shape in block.items()}
    shapes |= {"model.embed_tokens.weight": (19, 32), "model.norm.weight": (32,)}
    if not settings.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = 19, 32
    state = np.random.RandomState(0)
    weights = {x: np.float32(state.randn(*s) / 4 + ("norm" in x)) for x, s in shapes.items()}
    save_file(weights, Path(folder, "model.safetensors"), {"format": "pt"})
    Path(folder, "config.json").write_text(json.dumps(settings | changes))
    return weights
