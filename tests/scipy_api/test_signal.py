"""`scipy.signal`, `scipy.ndimage` and `scipy.integrate` against JAX, or SciPy where JAX refuses."""

import numpy as np
import pytest
import scipy.signal

import fuselet as fl
from fuselet.scipy import signal
from parity import (
    case,
    check,
    check_signature,
    expression,
    floats,
    integers,
    public_functions,
    table,
    uncovered,
)

IMAGE, FILTER, SOUND = floats(6, 7), floats(3, 4, seed=1), floats(2, 100)
MODES = "full", "same", "valid"


def named(names, /, *args, **kwargs):
    return [
        case(f"scipy.signal.{name}", *args, **kwargs).but(tolerance=1e-4, weak=False)
        for name in names.split()
    ]


def there_and_back(**options):
    def call(lib, x):
        return lib.scipy.signal.istft(lib.scipy.signal.stft(x, **options)[2], **options)[1]

    return expression("scipy.signal.istft", call, SOUND).but(tolerance=1e-4)


SLIDING = "convolve correlate convolve2d correlate2d"
DIRECT = [
    *[one for mode in MODES for one in named(SLIDING, IMAGE, FILTER, mode)],
    *[one for mode in MODES for one in named("convolve correlate", FILTER, IMAGE, mode)],
    *named("convolve correlate", integers(9), integers(2), "same"),
    *named("convolve", floats(14, 15), floats(12, 11), "same"),
    *named("convolve", floats(3, 4, 5), floats(2, 2, 3)),
    *named("detrend", SOUND),
    *named("detrend", SOUND.T, 0, bp=[10, 60]),
    *named("detrend", SOUND, type="constant"),
    *[
        case(
            "scipy.ndimage.map_coordinates",
            IMAGE,
            [9 * floats(2, 5), 9 * floats(5)],
            order,
            mode,
            2.0,
        )
        for order in (0, 1)
        for mode in ("constant", "nearest", "wrap", "mirror", "reflect")
    ],
    case("scipy.ndimage.map_coordinates", integers(5, high=99), floats(1, 7, low=0, high=4), 1).but(
        grad=False
    ),
    case("scipy.ndimage.map_coordinates", IMAGE[0], [floats(0)], 1),
    case("scipy.integrate.trapezoid", IMAGE, floats(7)),
]
SPECTRAL = [
    *[one for mode in MODES for one in named("fftconvolve", IMAGE, FILTER, mode)],
    *named("fftconvolve", SOUND, floats(2, 9), "same", axes=1),
    *named("fftconvolve", FILTER + 1j * FILTER[::-1], IMAGE, "same"),
    *named("convolve correlate", IMAGE, FILTER, method="fft"),
    *named("stft welch", SOUND, 8.0, nperseg=16),
    *named("stft welch", SOUND.T, window=("tukey", 0.3), nperseg=15, noverlap=4, nfft=20, axis=0),
    *named("stft welch", SOUND[0], nperseg=16, detrend="linear", return_onesided=False),
    *[
        named("stft", SOUND, nperseg=12, boundary=how, padded=False)[0]
        for how in (None, "even", "odd")
    ],
    *named("welch", SOUND, nperseg=16, scaling="spectrum", average="median"),
    *named("csd", SOUND, floats(2, 70), nperseg=16),
    there_and_back(nperseg=16),
    there_and_back(nperseg=14, noverlap=11, window="hamming"),
]
CASES = [*DIRECT, *SPECTRAL]


@table(CASES)
def test_matches_jax(case):
    with fl.default_matmul_precision("highest"):
        check(case)


@pytest.mark.parametrize("module", ["scipy.signal", "scipy.ndimage", "scipy.integrate"])
def test_every_function_has_a_case_and_the_signature_of_jax(module):
    assert uncovered(module, CASES) == []
    for name in public_functions(module):
        check_signature(name)


@pytest.mark.table
@pytest.mark.parametrize("name", ["convolve2d", "correlate2d"])
@pytest.mark.parametrize("boundary", ["fill", "wrap", "symm"])
@pytest.mark.parametrize("mode", ["full", "same"])
def test_boundaries_are_those_of_scipy(name, boundary, mode):
    got = getattr(signal, name)(IMAGE, FILTER, mode, boundary, 3, "highest")
    want = getattr(scipy.signal, name)(IMAGE, FILTER, mode, boundary, 3)
    np.testing.assert_allclose(got, want, atol=2e-5)
