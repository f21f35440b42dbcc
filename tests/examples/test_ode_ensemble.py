"""`examples/ode_ensemble.py` integrates accurately, and draws its plot."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import solve_ivp

pytest.importorskip("matplotlib")
SCRIPT = str(Path(__file__).parents[2] / "examples" / "ode_ensemble.py")


def test_a_path_is_that_of_scipy():
    example, start = runpy.run_path(SCRIPT), np.float32([-8, 8, 27])
    slope = lambda _, state: np.asarray(example["slope"](state))
    want = solve_ivp(slope, (0, 0.2), start, rtol=1e-6, atol=1e-6).y[:, -1]
    np.testing.assert_allclose(example["trajectory"](start, 11)[-1], want, rtol=1e-3)


def test_it_writes_the_plot(tmp_path, monkeypatch):
    image = tmp_path / "lorenz.png"
    monkeypatch.setattr(sys, "argv", [SCRIPT, "--systems=9", "--frames=5", f"--plot={image}"])
    runpy.run_path(SCRIPT, run_name="__main__")
    assert image.read_bytes().startswith(b"\x89PNG")
