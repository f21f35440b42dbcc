"""The `config.json` of the `transformers` package, to and from our configurations.

A setting that would change the logits and that we do not implement is an error. Settings that
`transformers` itself does not compute with are kept, and written back.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, TypeAlias

from fuselet.layers._gpt import GPTConfig
from fuselet.layers._llama import LlamaConfig
from fuselet.nn._rope_scaling import Llama3Scaling, RopeScaling, YarnScaling

Config: TypeAlias = GPTConfig | LlamaConfig
Settings: TypeAlias = dict[str, Any]

_HEADS = {
    "gpt2": "GPT2LMHeadModel",
    "llama": "LlamaForCausalLM",
    "mistral": "MistralForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
}
_GPT2_SIZES = {
    "vocab_size": "vocab_size",
    "n_positions": "max_seq_len",
    "n_embd": "d_model",
    "n_head": "num_heads",
    "n_layer": "num_layers",
    "n_inner": "d_ff",
}
_LLAMA_SIZES = {
    "vocab_size": "vocab_size",
    "max_position_embeddings": "max_seq_len",
    "hidden_size": "d_model",
    "num_attention_heads": "num_heads",
    "num_hidden_layers": "num_layers",
    "intermediate_size": "d_ff",
    "num_key_value_heads": "num_kv_heads",
    "head_dim": "head_dim",
}
_OPTIONAL_SIZES = "n_inner", "num_key_value_heads", "head_dim"
# The settings that we have no option for, with the values that we implement.
_GPT2_FIXED: dict[str, list[Any]] = {
    "activation_function": ["gelu_new", "gelu_pytorch_tanh", "gelu_fast"],  # One formula.
    "layer_norm_epsilon": [1e-5],
    "scale_attn_weights": [True],
    "scale_attn_by_inverse_layer_idx": [False],
    "tie_word_embeddings": [True],
    "add_cross_attention": [False],
}
_LLAMA_FIXED: dict[str, list[Any]] = {
    "hidden_act": ["silu", "swish"],
    "partial_rotary_factor": [1.0, None],
    "rope_interleaved": [False],
    "is_causal": [True],
}
_SCALINGS: dict[str, type[RopeScaling]] = {
    "linear": RopeScaling,
    "llama3": Llama3Scaling,
    "yarn": YarnScaling,
}
_ORIGINAL = "original_max_position_embeddings"


class SettingError(Exception):
    """What is wrong with a configuration, as words that follow the name of its file."""


def _require(settings: Settings, allowed: Mapping[str, list[Any]]) -> None:
    for name, values in allowed.items():
        if (found := settings.get(name, values[0])) not in values:
            wanted = " or ".join(map(repr, values))
            raise SettingError(f"has {name}={found!r}, but fuselet implements only {wanted}")


def _sizes(settings: Settings, names: Mapping[str, str]) -> Settings:
    if missing := [x for x in names if x not in settings and x not in _OPTIONAL_SIZES]:
        raise SettingError(f"does not describe a whole model: it lacks {missing}")
    for name in names:
        size = settings.get(name)
        if not (size is None and name in _OPTIONAL_SIZES) and (type(size) is not int or size < 1):
            raise SettingError(f"has {name}={size!r}, not a positive integer")
    return {ours: settings.get(theirs) for theirs, ours in names.items()}


def _rope(settings: Settings) -> Settings:
    given = settings.get("rope_scaling") or settings.get("rope_parameters") or {}
    if not isinstance(given, dict):
        raise SettingError(f"has rope_scaling={given!r}, not a JSON object")
    given = {name: value for name, value in given.items() if value is not None}
    base = given.pop("rope_theta", settings.get("rope_theta", 10000.0))
    kind = given.pop("rope_type", given.pop("type", "default"))
    _require({"rope_type": kind}, {"rope_type": ["default", *_SCALINGS]})
    _require(given, {"partial_rotary_factor": [1.0]})
    given.pop("partial_rotary_factor", None)
    if kind == "default":
        return {"rope_base": base}
    length = given.pop(_ORIGINAL, settings["max_position_embeddings"])
    if kind != "linear":
        given["original_length"] = settings.get(_ORIGINAL, length)
    known = {field.name for field in dataclasses.fields(_SCALINGS[kind])}
    if unknown := sorted(given.keys() - known):
        raise SettingError(f"has {unknown[0]} in its RoPE scaling, which fuselet lacks")
    if "factor" not in given:
        raise SettingError("has no factor in its RoPE scaling")
    return {"rope_base": base, "rope_scaling": _SCALINGS[kind](**given)}


def _window(settings: Settings, kind: str) -> Settings:
    layers, first = settings["num_hidden_layers"], 0
    if kind == "llama" or (kind == "qwen2" and not settings.get("use_sliding_window")):
        return {}
    if kind == "qwen2":
        first = min(layers, settings.get("max_window_layers", 28))
        if types := settings.get("layer_types"):
            first = types.count("full_attention")
            _require(settings, {"layer_types": [_layer_types(first, layers)]})
    return {"window": settings.get("sliding_window", 4096), "first_windowed": first}


def _layer_types(first_windowed: int, layers: int) -> list[str]:
    return ["full_attention" if n < first_windowed else "sliding_attention" for n in range(layers)]


def config_of(settings: Settings) -> Config:
    _require(settings, {"model_type": list(_HEADS), "quantization_config": [None]})
    kind, source = settings.get("model_type", "gpt2"), json.dumps(settings)
    if kind == "gpt2":
        _require(settings, _GPT2_FIXED)
        return GPTConfig(**_sizes(settings, _GPT2_SIZES), _source=source)
    _require(settings, _LLAMA_FIXED)
    has_bias = kind == "llama" and settings.get("attention_bias", False)
    return LlamaConfig(
        **_sizes(settings, _LLAMA_SIZES),
        **_rope(settings),
        **_window(settings, kind),
        eps=settings.get("rms_norm_eps", 1e-6),
        tied=settings.get("tie_word_embeddings", False),
        qkv_bias=has_bias or kind == "qwen2",
        out_bias=has_bias,
        mlp_bias=kind == "llama" and settings.get("mlp_bias", False),
        attention_dropout=settings.get("attention_dropout", 0.0),
        _source=source,
    )


def _kind(config: LlamaConfig, stated: str | None) -> str:
    """An architecture of theirs that has these options: the one that it came from, if that has."""
    biases, has_window = (config.qkv_bias, config.out_bias, config.mlp_bias), bool(config.window)
    suits = {
        "llama": biases[0] == biases[1] and not has_window,
        "mistral": not any(biases) and not (has_window and config.first_windowed),
        "qwen2": biases == (True, False, False),
    }
    if not (kinds := [kind for kind, fits in suits.items() if fits]):
        raise SettingError("would need an architecture with this mix of biases and windows")
    return stated if stated in kinds else kinds[0]


def _llama_settings(config: LlamaConfig, kind: str) -> Settings:
    scaling = None
    if config.rope_scaling is not None:
        name = next(name for name, x in _SCALINGS.items() if x is type(config.rope_scaling))
        fields = {k: x for k, x in dataclasses.asdict(config.rope_scaling).items() if x is not None}
        scaling = {"rope_type": name} | {
            _ORIGINAL if key == "original_length" else key: x for key, x in fields.items()
        }
    own: dict[str, Settings] = {
        "llama": {"attention_bias": config.qkv_bias, "mlp_bias": config.mlp_bias},
        "mistral": {"sliding_window": config.window},
        "qwen2": {
            "use_sliding_window": config.window is not None,
            "sliding_window": config.window,
            "max_window_layers": config.first_windowed if config.window else config.num_layers,
        },
    }
    return {
        **{theirs: getattr(config, ours) for theirs, ours in _LLAMA_SIZES.items()},
        "num_key_value_heads": config.num_kv_heads or config.num_heads,
        "head_dim": config.head_dim or config.d_model // config.num_heads,
        "rms_norm_eps": config.eps,
        "rope_theta": config.rope_base,
        "rope_scaling": scaling,
        "tie_word_embeddings": config.tied,
        "attention_dropout": config.attention_dropout,
        **own[kind],
    }


def settings_of(config: Config, dtype: str) -> Settings:
    source = json.loads(config._source)
    if isinstance(config, GPTConfig):
        kind, own = "gpt2", {theirs: getattr(config, ours) for theirs, ours in _GPT2_SIZES.items()}
    else:
        kind = _kind(config, source.get("model_type"))
        own = _llama_settings(config, kind)
    outdated = "rope_parameters", "layer_types", "transformers_version"
    kept = {name: value for name, value in source.items() if name not in outdated}
    names = {"model_type": kind, "architectures": [_HEADS[kind]]}
    return kept | own | names | {"dtype": dtype, "torch_dtype": dtype}
