"""What users of JAX ask for most, as far as it can be checked without timing a GPU.

`benchmarks/overheads/limits.py` has the timed checks. These are held elsewhere:

| Wish | Where |
| --- | --- |
| More layers build no more kernels | `compiler/test_plans.py` |
| A truncated cache, and no second tuning | `cuda/test_kernels.py`, `cuda/test_products.py` |
| A retrace names the argument's path and shape | `test_jit.py` |
| Indices out of range, and NaNs | `test_debugging.py` |
| Branching on a tracer under `jit`, `scan` and `cond` | `test_errors.py` |
| The wheel's size | `tools/check_install.sh` |
| An unusable GPU is an error that names the cure | `cuda/test_discovery.py`, `test_processes.py` |
| Attention's values, and its empty rows | `attention/` |
| Importing loads neither CUDA nor SciPy | `test_processes.py` |
"""

import itertools
import os
import subprocess
import sys
import traceback
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
import simulator
from compiler.comparing import bf16, normal
from compiler.planning import plan_of
from fuselet import lax, nn, profiler
from fuselet._core import config

TRAINING = """
import hashlib, sys
import numpy as np
import fuselet as fl

if sys.argv[1] == "simulated":
    import simulator
    fl.config.update("default_device", simulator.device())
device, compiled = fl.devices()[0], []
compile = device.compiler.compile
device.compiler.compile = lambda *arguments: compiled.append(1) or compile(*arguments)
fl.config.update("deterministic", True)

def loss(table, tokens):
    x = table[tokens].reshape(1, -1, 2, 16)
    return (fl.nn.dot_product_attention(x, x, x, is_causal=True) ** 2).mean()

step = fl.jit(lambda table, tokens: table - fl.grad(loss)(table, tokens), donate_argnums=0)
numbers = np.random.default_rng(0)
table = numbers.standard_normal((5, 32), np.float32)
for _ in range(100):
    table = step(table, numbers.integers(5, size=24))
print(len(compiled), hashlib.sha1(np.asarray(table).tobytes()).hexdigest())
"""


def started(device, cache):
    kind = "simulated" if isinstance(device.driver, simulator.Driver) else "real"
    paths = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    variables = os.environ | {"FUSELET_CACHE_DIR": str(cache), "PYTHONPATH": paths}
    command = [sys.executable, "-c", TRAINING, kind]
    return subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True)


def test_processes_share_a_cache_and_give_the_same_bits(cuda_device, tmp_path):
    together = [started(cuda_device, tmp_path) for _ in range(2)]
    counts, digests = zip(*(each.communicate()[0].split() for each in together), strict=True)
    assert counts != ("0", "0") and digests[0] == digests[1]
    tmp_path.chmod(0o500)
    assert started(cuda_device, tmp_path).communicate()[0].split() == ["0", digests[0]]


def retrace_warnings(calls):
    with warnings.catch_warnings(record=True, action="always") as caught:
        for call in calls:
            call()
    return [str(each.message) for each in caught if each.category is fl.errors.RetraceWarning]


def test_a_retrace_names_a_weak_type():
    function = fl.jit(lambda rate: rate + 1)
    rates = [*(np.ones(n, np.float32) for n in (1, 2, 3)), np.float32(1), 1.0, 1]
    (message,) = retrace_warnings(lambda rate=rate: function(rate) for rate in rates)
    assert "rate: f32[] -> ~f32[]" in message and function.trace_count == 6


def test_a_retrace_names_a_static_value():
    function = fl.jit(lambda x, power: x**power, static_argnames="power")
    (message,) = retrace_warnings(lambda n=n: function(2.0, n) for n in range(9))
    assert "power: 3 -> 4" in message


def test_closures_of_one_function_warn_only_if_they_repeat_a_signature():
    def scaler(factor):
        return fl.jit(lambda tree: fl.tree.map(lambda x: x * factor, tree))

    assert not retrace_warnings(lambda n=n: scaler(n)([1.0] * n) for n in range(1, 12))
    (message,) = retrace_warnings(lambda n=n: scaler(n)([1.0]) for n in range(12))
    assert "fresh lambda" in message


def test_a_small_array_takes_a_small_pool(cuda_device):
    cuda_device.empty_cache()
    before = cuda_device.memory_stats()["bytes_reserved"]
    x = xp.asarray(np.ones(2**18, np.float32))
    assert cuda_device.memory_stats()["bytes_reserved"] - before < 64 * 2**20
    x.delete()
    cuda_device.empty_cache()
    assert cuda_device.memory_stats()["bytes_reserved"] <= before


def test_running_out_of_memory_is_foreseen_explained_and_survived(cuda_device):
    held = [xp.asarray(np.ones((2**20 + n, 3), np.int16)) for n in range(6)]
    rows = 2 * cuda_device.memory_stats()["bytes_limit"] // 4096
    huge = fl.jit(lambda x: xp.broadcast_to(x, (rows, 1024)) + 1)
    assert profiler.explain(huge, xp.ones(1024)).peak_bytes >= 4096 * rows
    with pytest.raises(MemoryError, match="was asked for .* in use .* free") as caught:
        huge(xp.ones(1024))
    listed = str(caught.value).splitlines()[2:]
    assert len(listed) == 5 and f"i16[{2**20 + 5},3]" in "".join(listed)
    assert (held[0][:2] + 1).sum() == 12


def test_branching_inside_fori_loop_is_explained():
    def body(i, total):
        return total if total > 0 else -total

    with pytest.raises(fl.errors.TracerBoolConversionError) as caught:
        lax.fori_loop(0, 3, body, 1.0)
    message = str(caught.value)
    assert message.startswith(f"test_wishes.py:{body.__code__.co_firstlineno + 1}: ")
    assert all(part in message for part in ("`body`", "`total`", "lax.cond")), message
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert len(message.splitlines()) <= 8 and sum(f.filename != __file__ for f in frames) <= 2


def test_the_package_is_small_and_has_no_binaries():
    files = [path for path in Path(fl.__file__).parent.rglob("*") if path.is_file()]
    kept = [path for path in files if "__pycache__" not in path.parts]
    assert {path.suffix for path in kept} <= {".py", ".pyi", ".cu", ".cuh", ".typed"}
    assert sum(len(zlib.compress(path.read_bytes())) for path in kept) < 2e6  # As in a wheel.


# Masks that broadcast along heads and along queries or keys, and so are linear themselves.
MASKS = {"keys": lambda n: (2, 1, 1, n), "queries": lambda n: (1, 1, n, 1), "no mask": None}
MIXES = list(itertools.product([False, True], [4, 2, 1], [None, 99], [False, True], MASKS))
HEADS = 8, 20, 64, 96, 136, 256


def attention_scratch(head, dtype, mix, length):
    """The bytes that the forward and backward passes need beside their arguments and results."""
    causal, key_heads, window, has_lengths, mask_kind = mix

    def total(q, k, v, mask, lengths):
        options = {"query_seq_lengths": lengths, "key_value_seq_lengths": lengths, "mask": mask}
        options |= {"is_causal": causal, "local_window_size": window}
        return nn.dot_product_attention(q, k, v, **options).sum()

    def run():
        q, k, v = (xp.zeros((2, length, n, head), dtype) for n in (4, key_heads, key_heads))
        mask = xp.ones(MASKS[mask_kind](length), bool) if MASKS[mask_kind] else None
        lengths = xp.ones(2, int) if has_lengths else None
        fl.jit(fl.value_and_grad(total, (0, 1, 2)))(q, k, v, mask, lengths)

    return plan_of(run).arena_bytes


@pytest.mark.parametrize("head", HEADS)
def test_attention_takes_memory_linear_in_length(head):
    """The head sizes share out the mixes of options among them."""
    order = np.random.default_rng(0).permutation(len(MIXES))
    for turn, position in enumerate(order[HEADS.index(head) :: len(HEADS)]):
        mix, dtype = MIXES[position], (bf16, xp.float16, xp.float32)[turn % 3]
        short, long = (attention_scratch(head, dtype, mix, 2**power) for power in (13, 15))
        assert 0 < long <= 4.1 * short, (mix, dtype)


@pytest.mark.parametrize("queries", [1, 40])
def test_rows_that_see_no_key_give_no_nan_on_the_gpu(cuda_device, queries):
    def attend(q, k):
        options = {"mask": np.arange(24) > 2, "key_value_seq_lengths": np.int32([3, 24])}
        return nn.dot_product_attention(q, k, k, **options)

    def both(q, k):
        out, pullback = fl.vjp(attend, q, k)
        return out, *pullback(xp.ones_like(out))

    q, k = normal(2, queries, 2, 8).astype(bf16), normal(2, 24, 1, 8, seed=1).astype(bf16)
    for result in fl.jit(both)(q, k):
        empty, other = np.asarray(result, np.float32)
        assert not empty.any() and other.any() and np.isfinite(other).all()


@pytest.mark.parametrize(
    ("head", "dtype", "reason"), [(264, "float32", "up to 256"), (64, "float64", "float64")]
)
def test_attention_says_why_it_falls_back(head, dtype, reason):
    with fl.enable_x64():
        operands = [xp.zeros((1, 4, 1, head), dtype)] * 3
        with pytest.warns(RuntimeWarning, match=f"quadratic memory.*{reason}"):
            nn.dot_product_attention(*operands)
        with pytest.raises(NotImplementedError, match=reason):
            nn.dot_product_attention(*operands, implementation="cudnn")


def test_new_lengths_of_a_decoder_block_need_few_kernels_and_its_key_lengths_no_trace():
    @fl.jit(inline=True)
    def block(x, weight, lengths):
        q = (nn.standardize(x) @ weight).reshape(*x.shape[:2], 4, 64)
        mixed = nn.dot_product_attention(q, q, q, is_causal=True, key_value_seq_lengths=lengths)
        return x + nn.gelu(mixed.reshape(x.shape) @ weight)

    def kernels(length):
        def run():
            for known in 1, 2:
                block(xp.zeros((2, length, 256), bf16), xp.eye(256, dtype=bf16), np.full(2, known))

        return set(plan_of(run).kernels)

    warm = kernels(300)
    assert not set().union(*map(kernels, range(301, 351))) - warm
    assert block.trace_count == 51
    # Lengths that are far apart may tile rows and products differently, but never attention.
    new = set().union(*map(kernels, range(128, 4096, 199))) - warm
    assert len(new) <= 8 and not any(kernel.name.startswith("attention") for kernel in new)


@pytest.mark.parametrize("narrow", [xp.bfloat16, xp.float16, xp.float8_e4m3fn, xp.int8])
def test_every_cast_rounds_under_jit(cuda_device, narrow):
    x = normal(64) * 20
    found = fl.jit(lambda x: x.astype(narrow).astype(xp.float32) - x)(x)
    np.testing.assert_array_equal(found, x.astype(narrow).astype(np.float32) - x)


def test_eager_and_jit_put_nan_and_infinity_in_the_same_places(cuda_device):
    def identities(x):
        return [
            xp.log(xp.exp(x)),
            xp.exp(xp.log(x)),
            x - x,
            x * 0,
            x / x,
            xp.sqrt(x) ** 2,
            x * x / x,
        ]

    x = xp.array([0, -1, 1, 100, -200, 3e38, np.inf, -np.inf, np.nan])
    for eager, fused in zip(identities(x), fl.jit(identities)(x), strict=True):
        np.testing.assert_array_equal(eager, fused)
    assert np.asarray(fl.jit(identities)(x)[0])[3] == np.inf


def test_highest_precision_keeps_six_digits(cuda_device):
    a, b = normal(512, 512), normal(512, 512, seed=1)
    with config.override(default_matmul_precision=None):
        found = np.asarray(xp.matmul(a, b, precision="highest"))
    exact = a.astype(np.float64) @ b
    assert np.linalg.norm(found - exact) < 1e-6 * np.linalg.norm(exact)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 256, 100), (896, 712, 50)])
def test_fp8_products_of_ordinary_shapes_have_gradients(cuda_device, rows, depth, columns):
    def both(x, weight):
        out, pullback = fl.vjp(fl.quant.linear, x, weight)
        return out, *pullback(out)

    def in_fp8(x, weight):
        with fl.quant.autocast(recipe=fl.quant.Float8CurrentScaling()):
            return both(x, weight)

    x, weight = normal(rows, depth), normal(columns, depth)
    with fl.default_device("cpu"):
        exact = fl.device_get(both(x, weight))
    for found, wanted in zip(fl.jit(in_fp8)(x, weight), exact, strict=True):
        assert 1e-3 < np.linalg.norm(np.asarray(found) - wanted) / np.linalg.norm(wanted) < 0.1
