"""Language models to and from the folders that the `transformers` package publishes."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fuselet import numpy as jnp
from fuselet import random
from fuselet._api.assembly import make_array_from_callback
from fuselet._api.constraints import per_leaf
from fuselet._api.mesh_device import barrier
from fuselet._api.stages import eval_shape
from fuselet._core import job
from fuselet._core.array import Array
from fuselet._core.sharding import Sharding
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._core.typing import DTypeLike
from fuselet._fused import unmarked
from fuselet._module import changed, map_modules, without_fields
from fuselet.io._contents import Contents, Entry
from fuselet.io._files import PathLike, reading
from fuselet.io._hub_configs import Config, SettingError, config_of, settings_of
from fuselet.io._replacing import replacing
from fuselet.io._trees import is_sharded, leaves_by_name, write_for
from fuselet.lax._arguments import as_dtype
from fuselet.layers._finetuning import merge_lora
from fuselet.layers._gpt import GPT, GPTConfig
from fuselet.layers._linear import Linear
from fuselet.layers._llama import Llama

_WHOLE, _INDEX, _HEAD = "model.safetensors", "model.safetensors.index.json", "lm_head.weight"
# Our names, and theirs without the prefix of a model with a head. A `|` joins fused weights.
_GPT2_NAMES = {
    r"^tokens": "wte",
    r"^positions": "wpe",
    r"^norm": "ln_f",
    r"^blocks": "h",
    r"attention_norm": "ln_1",
    r"attention\.qkv": "attn.c_attn",
    r"attention\.out": "attn.c_proj",
    r"mlp\.norm": "ln_2",
    r"mlp\.up": "mlp.c_fc",
    r"mlp\.down": "mlp.c_proj",
}
_LLAMA_NAMES = {
    r"^tokens": "embed_tokens",
    r"^head": "lm_head",
    r"^blocks": "layers",
    r"attention_norm": "input_layernorm",
    r"attention\.qkv": "self_attn.q_proj|k_proj|v_proj",
    r"attention\.out": "self_attn.o_proj",
    r"mlp\.norm": "post_attention_layernorm",
    r"mlp\.up": "mlp.gate_proj|up_proj",
    r"mlp\.down": "mlp.down_proj",
}
# Older files hold constants: causal masks and RoPE's frequencies.
_CONSTANTS = ".attn.bias", ".attn.masked_bias", ".inv_freq"


class _Piece(NamedTuple):
    """An array of theirs, which is some rows of one of ours."""

    name: str
    rows: slice
    shape: Shape  # As they store it.
    is_transposed: bool


def _skeleton(config: Config, dtype: DTypeLike) -> Any:
    kind: Any = GPT if isinstance(config, GPTConfig) else Llama
    return eval_shape(lambda: kind(config, dtype=dtype, key=random.key(0)))


def _pieces(model: Any, name: str, shape: Shape) -> Iterator[_Piece]:
    is_gpt2 = isinstance(model, GPT)
    for ours, theirs in (_GPT2_NAMES if is_gpt2 else _LLAMA_NAMES).items():
        name = re.sub(ours, theirs, name)
    *path, fused, last = name.split(".")
    parts, core = fused.split("|"), model.blocks[0].attention.core
    shares = (core.num_heads, *[core.num_kv_heads] * 2) if len(parts) == 3 else (1,) * len(parts)
    ends = (np.cumsum([0, *shares]) * shape[0] // sum(shares)).tolist()
    turned = is_gpt2 and name.startswith("h.")  # The matrices of GPT-2's blocks are [in, out].
    for part, start, end in zip(parts, ends, ends[1:], strict=False):
        own = (end - start, *shape[1:])[:: -1 if turned else 1]
        yield _Piece(".".join([*path, part, last]), slice(start, end), own, turned)


def load_pretrained(
    folder: PathLike,
    *,
    dtype: DTypeLike = jnp.float32,
    shardings: Callable[[Any], Any] | None = None,
) -> GPT | Llama:
    """The `GPT` or `Llama` in a folder's `config.json` and safetensors files, in inference mode.

    It takes GPT-2, Llama 2 and 3, SmolLM2, Mistral and Qwen2. A setting or a weight that the model
    has no use for is an error. Weights pass through the host one at a time.

    `shardings`, such as `parallel.fsdp_shardings`, takes the model with `ShapeDtypeStruct`s as its
    leaves, and gives a tree prefix of their shardings. Each rank then keeps only its blocks.
    """
    root = Path(folder).expanduser()
    if root.is_file():
        raise NotADirectoryError(located(f"{root} is a file. Give the folder that holds it."))
    try:
        model = _skeleton(config_of(_json_object(root / "config.json")), dtype)
    except SettingError as error:
        raise ValueError(located(f"{root / 'config.json'} {error}.")) from None
    wanted = {name: list(_pieces(model, name, x.shape)) for name, x in model.state_dict().items()}
    with ExitStack() as files:
        stored = {
            name.removeprefix("transformer.").removeprefix("model."): entry
            for path in _weight_files(root)
            for name, entry in files.enter_context(reading(path)).arrays.items()
        }
        if problem := _mismatch(stored, wanted, model.config.num_layers):
            raise ValueError(located(f"{root} {problem}."))
        asked = per_leaf("shardings", shardings and shardings(model), model)
        places = dict(zip(leaves_by_name(model), asked, strict=True))
        state = {name: _joined(stored, each, dtype, places[name]) for name, each in wanted.items()}
    loaded: GPT | Llama = model.load_state_dict(state).eval()
    return loaded


def load_gpt2(folder: PathLike, *, dtype: DTypeLike = jnp.float32) -> GPT:
    """`load_pretrained` for a folder that must hold a GPT-2."""
    if not isinstance(model := load_pretrained(folder, dtype=dtype), GPT):
        raise ValueError(located(f"{folder} does not hold a GPT-2. Use load_pretrained."))
    return model


def _mismatch(stored: dict[str, Entry], wanted: dict[str, list[_Piece]], layers: int) -> str | None:
    pieces = {piece.name: piece for each in wanted.values() for piece in each}
    for name, piece in pieces.items():
        if name not in stored:
            return f"lacks the weight {name}"
        if (found := stored[name].shape) != piece.shape:
            return f"has {name} as {found}, but config.json makes it {piece.shape}"
    extra = sorted(name for name in stored.keys() - pieces.keys() if not name.endswith(_CONSTANTS))
    table = stored[wanted["tokens.weight"][0].name]
    if _HEAD in extra and np.array_equal(stored[_HEAD].read(), table.read()):
        extra.remove(_HEAD)  # A tied head was saved too.
    if extra:
        return f"has the weight {extra[0]}, for which config.json's {layers} layers have no place"
    return None


def _joined(
    stored: dict[str, Entry], pieces: list[_Piece], dtype: DTypeLike, sharding: Sharding | None
) -> Array:
    parts = [stored[x.name].read().T if x.is_transposed else stored[x.name].read() for x in pieces]
    whole = np.concatenate(parts) if parts[1:] else parts[0]
    if sharding is None:
        return jnp.asarray(whole, dtype)
    return make_array_from_callback(whole.shape, sharding, lambda at: jnp.asarray(whole[at], dtype))


def _present(path: Path) -> Path:
    if not path.is_file():
        raise FileNotFoundError(located(f"the model needs the file {path}, which is missing."))
    return path


def _json_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(_present(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(located(f"{path} is not JSON: {error}.")) from None
    if not isinstance(content, dict):
        raise ValueError(located(f"{path} must hold a JSON object."))
    return content


def _weight_files(root: Path) -> list[Path]:
    whole, index = root / _WHOLE, root / _INDEX
    if not whole.is_file() and index.is_file():
        places = _json_object(index).get("weight_map")
        if not isinstance(places, dict):
            raise ValueError(located(f"{index} lacks the `weight_map`."))
        return [_present(root / name) for name in {Path(str(x)).name for x in places.values()}]
    if not whole.is_file() and any(root.glob("pytorch_model*.bin")):
        advice = "Save the model again with save_pretrained, as safetensors."
        raise FileNotFoundError(located(f"{root} has pickles, which are never loaded. {advice}"))
    return [_present(whole)]


def save_pretrained(
    folder: PathLike, model: GPT | Llama, *, dtype: DTypeLike | None = None
) -> None:
    """Write the `config.json` and `model.safetensors` that `transformers` loads.

    Adapters are merged, and quantised weights dequantised. `dtype` defaults to the embedding's.
    """
    if not isinstance(model, GPT | Llama):
        kind = type(model).__name__
        raise TypeError(located(f"save_pretrained takes a folder and a GPT or Llama, not {kind}."))
    root, dtype = Path(folder).expanduser(), as_dtype(dtype, model.tokens.weight.dtype)
    try:
        settings = settings_of(model.config, dtype.name)
    except SettingError as error:
        raise ValueError(located(f"config.json {error}, and `transformers` has none.")) from None
    state = map_modules(_dequantized, merge_lora(model)).state_dict()
    plain = _skeleton(model.config, dtype)
    if differing := sorted(plain.state_dict().keys() ^ set(unmarked(state))):
        problem = f"this model differs from its config at `{differing[0]}`"
        raise ValueError(located(f"{problem}, so `transformers` could not load it. Use io.save."))
    prefix, contents = "transformer." if isinstance(model, GPT) else "model.", Contents()
    for name, x in plain.load_state_dict(state).state_dict().items():
        for piece in _pieces(plain, name, x.shape):
            theirs = piece.name if piece.name == _HEAD else prefix + piece.name
            contents.arrays[theirs] = Entry(piece.shape, dtype, partial(_cut, x, piece))
    write_for(state, root / _WHOLE, contents)
    if job.current.rank == 0 or not is_sharded(state):
        with replacing(root / "config.json") as file:
            file.write(json.dumps(settings, indent=2).encode() + b"\n")
    if is_sharded(state):
        barrier()


def _dequantized(_: str, layer: Any) -> Any:
    if not isinstance(layer, Linear):
        return layer
    return changed(without_fields(layer, "copies", "scaling"), weight=layer._whole_weight())


def _cut(x: Array, piece: _Piece) -> np.ndarray:
    rows = np.asarray(x[piece.rows])
    return np.ascontiguousarray(rows.T if piece.is_transposed else rows)
