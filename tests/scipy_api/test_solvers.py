"""`minimize` and `odeint`, on problems whose answers are known."""

import jax.experimental.ode
import numpy as np
import pytest

import fuselet as fl
import fuselet.numpy as xp
from fuselet.experimental.ode import odeint
from fuselet.scipy.optimize import minimize
from parity import assert_same, check_signature, floats


def rosenbrock(x, steepness=100):
    return (steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def test_signatures():
    check_signature("scipy.optimize.minimize")
    check_signature("experimental.ode.odeint")


@pytest.mark.parametrize(("wide", "tol"), [(False, 1e-3), (True, 1e-9)])
def test_minimize_follows_a_curved_valley(wide, tol):
    with fl.enable_x64(wide):
        found = minimize(rosenbrock, xp.array([-1.2, 1, -1.2, 1]), method="BFGS", tol=tol)
        assert (bool(found.success), int(found.status)) == (True, 0)
        assert found.nit < 80 and found.nfev < 110
        np.testing.assert_allclose(found.x, 1, atol=10 * tol)


def test_minimize_maps_over_ill_conditioned_problems():
    scales, centres = np.float32([1e-2, 1, 1e3]), floats(5, 3)

    def solve(centre):
        return minimize(
            lambda x, c: (scales * (x - c) ** 2).sum(), xp.zeros(3), (centre,), method="bfgs"
        )

    np.testing.assert_allclose(fl.jit(fl.vmap(solve))(centres).x, centres, atol=1e-3)


def test_minimize_reports_why_it_stopped():
    assert minimize(rosenbrock, xp.zeros(2), method="BFGS", options={"maxiter": 2}).status == 1
    for hopeless in (xp.sum, lambda x: np.nan * x.sum()):
        assert minimize(hopeless, xp.zeros(2), method="BFGS").status == 3
    assert minimize(rosenbrock, xp.ones(2), method="BFGS").nit == 0
    with pytest.raises(ValueError, match="'gtol'.*not 'xtol'"):
        minimize(rosenbrock, xp.zeros(2), method="BFGS", options={"xtol": 1})


def test_odeint_is_accurate_between_its_steps():
    with fl.enable_x64(True):
        times = np.linspace(0, 6, 50)
        ys = odeint(lambda y, t: xp.array([y[1], -y[0]]), xp.array([0.0, 1.0]), times)
        np.testing.assert_allclose(ys, np.c_[np.sin(times), np.cos(times)], atol=2e-7)


def test_odeint_and_its_gradients_match_jax():
    def run(lib, solve):
        def loss(start, times, rate, push):
            def field(y, t, rate):
                return {"x": y["v"], "v": push * lib.numpy.cos(t) - rate * lib.numpy.sin(y["x"])}

            ys = solve(field, start, times, rate, rtol=1e-6, atol=1e-6)
            return (ys["x"] ** 2 + ys["v"]).sum()

        start, times = {"x": floats(2), "v": floats(2, seed=1)}, np.float32([0.2, 0.5, 1.4])
        return lib.value_and_grad(loss, (0, 1, 2, 3))(start, times, floats(2), np.float32(0.7))

    assert_same(run(fl, odeint), run(jax, jax.experimental.ode.odeint), tolerance=2e-4)


def test_odeint_maps_and_gives_nan_beyond_a_pole():
    times = np.float32([0, 0.5, 2])
    ys = fl.vmap(lambda y0: odeint(lambda y, t: y * y, y0, times, rtol=1e-6))(xp.array([-1.0, 1.0]))
    np.testing.assert_allclose(ys, [[-1, -2 / 3, -1 / 3], [1, 2, np.nan]], rtol=1e-4)
