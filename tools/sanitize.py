"""Run each kind of kernel under NVIDIA's compute-sanitizer.

    sanitize.py [TOOL ...]      memcheck, racecheck and synccheck by default, side by side

Every buffer is its own allocation, since the sanitizer cannot see inside an arena. One more run has
an overrun planted in a generated kernel, and must fail.
"""

import os
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial

import numpy as np

import fuselet as fl
import fuselet.numpy as xp
from fuselet import lax, layers, nn, quant
from fuselet._compiler.plan import Launch, Scalar, walk
from fuselet._compiler.tuning import Tuning
from fuselet._cuda.backend import compile_program
from fuselet._primitives.packing import saturate

TOOLS = ("memcheck", "racecheck", "synccheck")
SHARES = 8  # Processes for each tool, which divide the programs among them.


def normal(*shape, dtype=xp.bfloat16):
    return xp.asarray(np.random.default_rng(0).standard_normal(shape), dtype)


def with_gradients(function):
    def both(*arguments):
        out, pullback = fl.vjp(function, *arguments)
        return out, pullback(out)

    return both


def causal(q, k, v):
    return nn.dot_product_attention(q, k, v, is_causal=True)


@quant.autocast(quant.Float8CurrentScaling(fp8_dpa=True))
def causal_in_fp8(q, k, v):
    return quant.attention(q, k, v, causal=True)


def gated_in_fp8(x, weight):
    gate, value = xp.split(quant.linear(x, weight, recipe=quant.Float8CurrentScaling()), 2, -1)
    return nn.silu(gate) * value


def quantised_twice(x, weight):
    y = quant.matmul(x, weight.T, scales={"a": 1, "b": 1}, out_dtype=xp.bfloat16, fast_accum=True)
    codes = saturate(nn.relu(y).astype(xp.float32), x.dtype)
    return codes, codes.T


def windowed(q, k, v, bias):
    return nn.dot_product_attention(q, k, v, bias, local_window_size=(40, 8))


def convolve(x, weight):
    space = "DHW"[5 - x.ndim :]
    layout, strides = (f"N{space}C", f"{space}IO", f"N{space}C"), (2, 1, 1)[: len(space)]
    return nn.relu(lax.conv_general_dilated(x, weight, strides, "SAME", dimension_numbers=layout))


def convolve_groups(x, weight):
    layout, groups = ("NHWC", "HWIO", "NHWC"), x.shape[-1] // weight.shape[-2]
    out = lax.conv_general_dilated(x, weight, (2, 1), "SAME", None, None, layout, groups)
    return out - xp.tanh(out).mean((0, 1, 2))


def decoding(x, up, down):
    return nn.standardize(nn.gelu(nn.standardize(x) @ up)) @ down.T + 1


def over_an_fp8_cache(x):
    cache = layers.KVCache.create(1, 2, 900, 2, 48, dtype=xp.float8_e4m3fn, page_size=20)
    return cache.advance(x.shape[1], x.shape[1]).step(0, x, x).advance().attend(0, x[:, :1])


def recurrent(weights, xs):
    return lax.scan(lambda h, x: (xp.tanh(h @ weights + x),) * 2, xs[0], xs)[1]


def prefixes(a, b):
    return lax.associative_scan(lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), (xp.tanh(a), b))


def tally(rows):
    def count(bins, row):
        return bins.at[abs(row * 9).astype(int) % 90].add(row), bins.max()

    return lax.scan(count, xp.zeros(90), rows)


def settle(x):
    return lax.while_loop(lambda x: abs(x).max() > 0.01, lambda x: xp.sin(x) / 2, x)


def factored(a):
    linalg, gram = xp.linalg, a @ a.mT.conj() + xp.eye(a.shape[-1])
    return (
        linalg.cholesky(gram),
        linalg.solve(gram, a),
        linalg.qr(a),
        linalg.eigh(gram),
        linalg.svd(a),
    )


def by_hand(q, k, v, mask):
    scores = xp.where(mask > 0, xp.einsum("bqhd,bkhd->bhqk", q, k) / 8, -1e9)
    return xp.einsum("bhqk,bkhd->bqhd", nn.softmax(scores), v)


def differentiated():
    def heads(size, dtype=xp.bfloat16):
        return [normal(2, 200, count, size, dtype=dtype) for count in (4, 2, 2)]

    tokens, many = xp.arange(90) * 7 % 50, xp.arange(5000)
    recipes = quant.Float8CurrentScaling(), quant.Float8BlockScaling()
    return [
        (lambda x, gain: nn.standardize(x) * gain, normal(70, 768), normal(768)),
        *[(nn.log_softmax, normal(5, length)) for length in (33, 4096, 50_304, 130_001)],
        (lambda x: nn.standardize(x, 0), normal(9000, 24)),
        (nn.softmax, normal(40, 250_000)),
        *[(nn.log_softmax, normal(8, length)) for length in (1001, 50_257)],
        (lambda x: xp.exp(-((x[:, None] - x[1:]) ** 2).sum(-1)).sum(1), normal(3001, 3)),
        (lambda x: xp.pad(x.T, 3), normal(96, 128)),
        (lambda table: table[tokens], normal(50, 40, dtype=xp.float32)),
        (lambda table: table[xp.arange(5000) * 7 % 1025], normal(1025, dtype=xp.float32)),
        (lambda table: table[many * 7 % 1025], normal(70_000, 4, dtype=xp.float32)),
        (lambda x: fl.ops.segment_max(x, many % 9, 9), normal(5000, 3, dtype=xp.float32)),
        (lambda x, y: x.at[many % 3000 * 7].set(y), normal(2**20), normal(5000)),
        (lambda x, w: xp.tanh(x @ w), normal(33, 70), normal(70, 50)),
        (lambda x, w: x @ w, normal(768), normal(768, 264)),
        (lambda x, w, b: nn.gelu(x @ w + b), normal(520, 264), normal(264, 392), normal(392)),
        *[(partial(quant.linear, recipe=r), normal(136, 272), normal(144, 272)) for r in recipes],
        (gated_in_fp8, normal(528, 64), normal(272, 64)),
        *[
            (convolve, normal(3, *sides, n, dtype=dtype), normal(*taps, n, m, dtype=dtype))
            for dtype in (xp.bfloat16, xp.float32)
            for sides, taps in (((19, 9), (3, 3)), ((5, 6, 7), (2, 3, 3)))
            for n, m in ((3, 32), (120, 56))
        ],
        *[
            (convolve_groups, normal(3, 9, 9, 72, dtype=dtype), normal(3, 3, n, 72, dtype=dtype))
            for dtype in (xp.bfloat16, xp.float32)
            for n in (1, 8)
        ],
        *[(causal, *heads(size)) for size in (64, 80, 128, 256)],
        *[(causal_in_fp8, *heads(size)) for size in (72, 128)],
        (causal, *heads(32, xp.float32)),
        (by_hand, *[normal(2, 300, 4, 64)] * 3, normal(300, 300)),
        (windowed, *heads(64), normal(1, 4, 200, 200)),
        (lambda x: xp.cumsum(abs(xp.sort(x))), normal(3, 5000, dtype=xp.float32)),
        *[
            (recurrent, normal(n, n, dtype=xp.float32), normal(21, 16, n, dtype=xp.float32))
            for n in (3, 52, 384)
        ],
        *[(prefixes, *[normal(*shape)] * 2) for shape in ((20_001,), (900, 37))],
        *[(fl.vmap(tally), normal(70, 37, n, dtype=xp.float32)) for n in (1, 40)],
        *[(xp.sort, normal(*shape)) for shape in ((70, 21), (2, 20_001))],
    ]


def run_every_kind(share):
    gpu = fl.devices()[0]  # With this threshold, even a small GEMM fuses its epilogue.
    gpu.target = replace(
        gpu.target,
        tuning=Tuning(epilogue_min_elements_per_sm=1, convolution_epilogue_min_elements=1),
    )
    programs = [(with_gradients(function), *arguments) for function, *arguments in differentiated()]
    programs.append((lambda xs: [x + 1 for x in xs], [normal(n) for n in (8, 1032, 4000)]))
    programs.append((lambda x: quant.quantize_both(x, quant.MXFP8Quantizer()), normal(128, 256)))
    programs += [(xp.sort, normal(2, n, dtype=xp.float32)) for n in (999, 400_001)]
    programs.append((decoding, normal(768), normal(768, 264), normal(96, 264)))
    programs.append((nn.dot_product_attention, normal(1, 1, 4, 64), *[normal(1, 900, 4, 64)] * 2))
    programs.append((over_an_fp8_cache, normal(2, 777, 2, 48)))
    programs += [(quant.fused_relu2_quantize, normal(n, m), 64.0) for n, m in ((128, 64), (37, 48))]
    for rows, depth, width in (5, 1100, 2000), (40, 2051, 1030):
        codes = normal(depth, width, dtype=xp.int8)
        programs.append(
            (lambda x, w: (x @ w.astype(x.dtype)) @ w.T.astype(x.dtype), normal(rows, depth), codes)
        )
    programs.append((settle, normal(1001, dtype=xp.float32)))
    programs.append((lambda x: x @ x.T, normal(2040, 2056)))
    layer = normal(17_001, 40, dtype=xp.float32), normal(40, 136, dtype=xp.float32)
    programs.append((lambda x, w: (y := xp.tanh(x @ w), y.sum(0)), *layer))
    programs.append((xp.matmul, normal(2001, 12, 12), normal(2001, 12, 12)))
    programs.append((xp.matmul, *[normal(*s, dtype=xp.int16) for s in ((200, 210), (210, 190))]))
    programs.append((factored, normal(9, 21, 21, dtype=xp.float32)))
    programs.append((factored, normal(3, 6, 6, dtype=xp.complex64)))
    programs.append((xp.linalg.solve, *[normal(150, n, dtype=xp.float32) for n in (150, 3)]))
    programs.append(
        (quantised_twice, *[normal(n, 272, dtype=xp.float8_e4m3fn) for n in (208, 288)])
    )
    programs.append((decoding, normal(2048), *[normal(2048, 2048)] * 2))
    device, kinds = fl.devices()[0], set()
    for deterministic in (False, True):
        fl.config.update("deterministic", deterministic)
        for function, *arguments in programs[share::SHARES]:
            traced = fl.jit(function).trace(*arguments)
            plan = compile_program(traced._program, {}, device.target)
            launches = (step for step in walk(plan.steps) if isinstance(step, Launch))
            kinds.update(step.kernel.name.rpartition("_")[0] for step in launches)
            fl.block_until_ready(traced.compile()(*arguments))
    print("kernels:", *sorted(kinds))


def run_with_an_overrun():
    x, device = normal(1000), fl.devices()[0]
    plan = compile_program(fl.jit(xp.negative).trace(x)._program, {}, device.target)
    (step,) = plan.steps
    *pointers, vectors = step.arguments
    longer = replace(step, arguments=(*pointers, Scalar("I", vectors.value + 1)))
    fl.block_until_ready(device.load(replace(plan, steps=(longer,)))([x]))


def start(tool, mode, log):
    limit = "0" if tool == "racecheck" else "5"  # 0 is no limit.
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--print-limit", limit]
    command += ["--report-api-errors", "no"] * (tool == "memcheck")
    environment = os.environ | {"FUSELET_DEVICE": "gpu", "FUSELET_SEPARATE_BUFFERS": "1"}
    script = [sys.executable, "-W", "ignore", __file__, *mode.split()]
    return subprocess.Popen([*command, *script], env=environment, stdout=log, stderr=log)


def races_only_in_cublas(text):
    """Racecheck finds hazards in the library's kernels, and fails if it is told to skip them."""
    reports = re.findall(r"(?:Error|Warning): .*", text)
    counts = re.search(r"RACECHECK SUMMARY: .*\((\d+) errors?, (\d+) warnings?\)", text)
    complete = "kernels:" in text and counts and sum(map(int, counts.groups())) == len(reports)
    return bool(complete) and all(" at nvjet_" in report for report in reports)


def main(tools):
    jobs = [("memcheck", "--overrun")] * ("memcheck" in tools)
    jobs += [(tool, f"--kernels {share}") for tool in tools for share in range(SHARES)]
    logs = [tempfile.TemporaryFile("w+") for _ in jobs]  # noqa: SIM115
    processes = [start(*job, log) for job, log in zip(jobs, logs, strict=True)]
    passed = True
    for (tool, mode), process, log in zip(jobs, processes, logs, strict=True):
        status = process.wait()
        log.seek(0)
        text = log.read()
        as_expected = "Invalid __global__" in text if mode == "--overrun" else status == 0
        as_expected |= tool == "racecheck" and races_only_in_cublas(text)
        print(f"{tool} {mode}: {'as expected' if as_expected else 'FAILED'}", flush=True)
        summary = re.findall(r"kernels: .*|\w+ SUMMARY: .*", text)
        print("\n".join(summary) if as_expected else text, flush=True)
        passed &= as_expected
    return int(not passed)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--kernels"]:
        run_every_kind(int(sys.argv[2]))
    elif sys.argv[1:] == ["--overrun"]:
        run_with_an_overrun()
    else:
        sys.exit(main(sys.argv[1:] or TOOLS))
