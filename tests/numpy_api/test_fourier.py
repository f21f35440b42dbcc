"""`numpy.fft`, `lax.fft` and `scipy.fft` against JAX, and on the GPU against the NumPy backend."""

import numpy as np
import pytest
import scipy.fft

import fuselet as fl
import fuselet.numpy as jnp
import fuselet.scipy
from compiler import comparing
from compiler.planning import census, plan_of
from fuselet._compiler.plan import LibraryStep
from parity import (
    case,
    check,
    check_signature,
    complexes,
    floats,
    integers,
    public_functions,
    table,
    uncovered,
)

X, Z = floats(3, 5, 6), complexes(3, 5, 6)
MODULES = "numpy.fft", "scipy.fft"
LINES = [{}, {"n": 9, "axis": 1, "norm": "ortho"}, {"n": 4, "norm": "forward"}, {"n": 1}]
PLANES = [{}, {"s": (4, 7), "axes": (2, 0), "norm": "ortho"}]
SPACES = [{}, {"s": (1, 8), "norm": "forward"}, {"axes": (1,)}, {"s": (2, 5, 1)}]
OPERANDS = {"fft": (Z, X), "ifft": (Z, X), "rfft": (X,), "irfft": (Z,)}
CASES = [
    *[
        case(f"numpy.fft.{stem}{suffix}", x, **options)
        for stem, operands in OPERANDS.items()
        for suffix, choices in (("", LINES), ("2", PLANES), ("n", SPACES))
        for x in operands
        for options in choices
    ],
    *[case("numpy.fft.hfft", Z, **options) for options in LINES],
    *[case("numpy.fft.ihfft", X, **options) for options in LINES],
    *[case(f"numpy.fft.{stem}", x[:0]) for stem, (x, *_) in OPERANDS.items()],
    *[case(f"numpy.fft.{stem}n", x.reshape(3, 5, 2, 3)) for stem, (x, *_) in OPERANDS.items()],
    *[case(f"numpy.fft.{name}", integers(2, 4)) for name in ("fft", "rfft", "irfft")],
    *[case(f"numpy.fft.{name}freq", n, 0.3) for name in ("fft", "rfft") for n in (1, 6, 7)],
    *[case(f"numpy.fft.{name}shift", Z, axes) for name in ("fft", "ifft") for axes in (None, 1)],
    *[
        case(f"scipy.fft.{name}", x, **options)
        for name in ("dct", "idct")
        for x, options in [(X, {}), (X, LINES[1]), (X, {"n": 4}), (X, LINES[3]), (Z, {"axis": 0})]
    ],
    *[case(f"scipy.fft.{name}", X, **options) for name in ("dctn", "idctn") for options in PLANES],
]


@table(CASES)
def test_matches_jax(case):
    check(case.but(tolerance=1e-4))


@table(CASES)
def test_the_gpu_agrees_with_numpy(cuda_device, case):
    arrays = [x for x in case.args if isinstance(x, np.ndarray)]

    def both(*xs):
        def function(*xs):
            return case.function(fl, *xs, *case.args[len(xs) :], **case.kwargs)

        result, pullback = fl.vjp(function, *xs)
        return result, [x for x in pullback(result * 2) if x.dtype != fl.dtypes.float0]

    comparing.check(both, *arrays)


@pytest.mark.parametrize("module", MODULES)
def test_every_function_has_a_case_and_its_signature(module):
    assert uncovered(module, CASES) == []
    for name in public_functions(module):
        check_signature(name)


def test_double_precision(cuda_device):
    z = complexes(4, 10, dtype=np.complex128)
    with fl.enable_x64():
        for name in ("fft2", "ifft", "irfft2"):
            comparing.assert_agree(getattr(jnp.fft, name)(z), getattr(np.fft, name)(z))
        for norm in ("backward", "ortho", "forward"):
            got = fl.scipy.fft.idct(z.real, norm=norm), jnp.fft.rfft(z.real, norm=norm)
            want = scipy.fft.idct(z.real, norm=norm), np.fft.rfft(z.real, norm=norm)
            comparing.assert_agree(got, want)


def test_a_spectrum_survives_its_inverse_in_a_replayed_loop(cuda_device):
    def step(spectrum, row):
        signal = jnp.fft.irfft(spectrum, 7, norm="forward")
        return spectrum + jnp.fft.rfft(signal * row) / 50, signal

    def filtered(spectrum, rows):
        return spectrum, fl.lax.scan(step, spectrum, rows)

    arguments, compiled = (complexes(4), floats(5, 7)), fl.jit(filtered)
    with fl.default_device("cpu"):
        want = filtered(*arguments)
    for _ in range(4):
        comparing.assert_agree(compiled(*map(fl.device_put, arguments)), want)


@pytest.mark.parametrize("shape", [(2, 2), (3, 7), (2, 5, 6), (1, 4, 3, 9)])
def test_a_real_part_alone_takes_a_real_transform(cuda_device, shape):
    def filtered(x, weights):
        smooth = jnp.fft.ifft2(jnp.fft.fft2(x) * weights).real
        return smooth, jnp.fft.fftn(weights * 2j, axes=range(1, x.ndim)).real

    arguments = floats(*shape), complexes(*shape)
    comparing.check(filtered, *arguments)
    steps = plan_of(lambda: fl.jit(filtered)(*arguments)).steps
    calls = [step.options for step in steps if isinstance(step, LibraryStep)]
    assert [np.float32 in options[2:4] for options in calls] == [True] * 3


def test_a_convolution_has_one_kernel_between_its_transforms():
    def convolve(x, taps):
        return jnp.fft.irfft(jnp.fft.rfft(x) * jnp.fft.rfft(taps))

    plan = plan_of(lambda: fl.jit(convolve)(jnp.ones((8, 64, 4096)), jnp.ones((64, 4096))))
    kinds = census(plan)
    assert (kinds.pop("LibraryStep"), kinds.total()) == (3, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jnp.fft.rfft(Z), "needs real numbers.*Use fft"),
        (lambda: jnp.fft.fft(Z, -1), "length of 0 or more"),
        (lambda: jnp.fft.fft(Z, norm="unit"), "norm"),
        (lambda: jnp.fft.fft2(Z, axes=(0,)), "two axes"),
        (lambda: jnp.fft.fftn(Z, axes=(0, -3)), "repeated"),
        (lambda: jnp.fft.fftn(Z, (2,), (0, 1)), "for each of the axes"),
        (lambda: fl.lax.fft(Z, "irfft", (6,)), r"must be \(4,\)"),
        (lambda: fl.scipy.fft.dct(X, n=0), "positive length"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
