"""Comparing fuselet with JAX from tables of calls.

    CASES = [
        case("numpy.sum", floats(3, 4), axis=1),
        case("numpy.nonzero", integers(5)).but(jit=False, vmap=False),
        expression("numpy.Array.at", lambda lib, x: x.at[0].set(lib.numpy.pi), floats(3)),
    ]

    @table(CASES)
    def test_matches_jax(case):
        check(case)

NumPy arrays among the arguments, even inside lists, tuples and dicts, are the operands: they are
traced, mapped and differentiated. All else is static. `check` compares structure, shapes, dtypes,
weak types, values and gradients with JAX's, and `jit` and `vmap` with the eager results.
"""

import dataclasses
import importlib
import inspect
import operator
import re
import zlib
from collections.abc import Callable
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
import pytest

import fuselet
import fuselet.numpy
from fuselet._core import dtypes

bfloat16 = ml_dtypes.bfloat16
TOLERANCES = {"float64": 1e-11, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}
TOLERANCES |= {"complex128": TOLERANCES["float64"], "complex64": TOLERANCES["float32"]}


def _generator(*description):
    return np.random.default_rng(zlib.crc32(repr(description).encode()))


def floats(*shape, low=-2.0, high=2.0, dtype=np.float32, seed=0):
    """Uniform values that depend only on the arguments: vary `seed` for a second operand."""
    return np.asarray(_generator(shape, seed).uniform(low, high, shape)).astype(dtype)


def complexes(*shape, low=-2.0, high=2.0, dtype=np.complex64, seed=0):
    a, b = _generator(shape, seed, "c").uniform(low, high, (2, *shape))
    return np.asarray(a + 1j * b).astype(dtype)


def integers(*shape, low=-4, high=5, dtype=np.int32, seed=0):
    return np.asarray(_generator(shape, seed, "i").integers(low, high, shape)).astype(dtype)


def booleans(*shape, seed=0):
    return np.asarray(_generator(shape, seed, "b").random(shape) < 0.6)


def resolve(lib, name):
    """What a dotted name like "nn.initializers.zeros" means in `jax` or `fuselet`."""
    first, _, rest = name.partition(".")
    if not hasattr(lib, first) or first == "scipy":
        importlib.import_module(f"{lib.__name__}.{name.rpartition('.')[0] if rest else first}")
    return operator.attrgetter(name)(lib)


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    function: Callable  # Takes the library, then the arguments.
    args: tuple
    kwargs: dict
    jit: bool = True
    vmap: bool = True
    grad: bool = True
    weak: bool = True  # Whether to compare weak types.
    tolerance: float | None = None  # Both relative and absolute; by default it follows the dtype.

    def but(self, **options):
        return dataclasses.replace(self, **options)


def case(name, /, *args, **kwargs):
    """A call of the public function with this dotted name."""
    return Case(name, lambda lib, *a, **k: resolve(lib, name)(*a, **k), args, kwargs)


def expression(name, function, /, *args):
    """A call of `function(lib, *args)`, which counts as a case of `name`."""
    return Case(name, function, args, {})


def table(cases):
    """Run a test once for each case."""
    mark = pytest.mark.table
    return pytest.mark.parametrize("case", [pytest.param(c, id=c.name, marks=mark) for c in cases])


def _bound(case, lib):
    """The case as a function of its operands alone, and those operands."""
    leaves, structure = jax.tree.flatten((case.args, case.kwargs))

    def function(*operands):
        given = iter(operands)
        filled = [next(given) if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
        args, kwargs = structure.unflatten(filled)
        return case.function(lib, *args, **kwargs)

    return function, [lib.numpy.asarray(x) for x in leaves if isinstance(x, np.ndarray)]


def _is_float(x):
    return jax.numpy.issubdtype(x.dtype, np.inexact)


def _cotangent(result, position):
    draw = complexes if result.dtype.kind == "c" else floats
    return draw(*result.shape, low=0.5, high=1.5, dtype=result.dtype, seed=position)


def _gradients(lib, function, operands):
    """The pullback of fixed cotangents from the floating-point results to the operands."""
    moving = [k for k, x in enumerate(operands) if _is_float(x)]

    def floating(*changed):
        given = dict(zip(moving, changed, strict=True))
        results = function(*[given.get(k, x) for k, x in enumerate(operands)])
        return [x for x in jax.tree.leaves(results) if hasattr(x, "dtype") and _is_float(x)]

    results, pullback = lib.vjp(floating, *[operands[k] for k in moving])
    return pullback([lib.numpy.asarray(_cotangent(x, k)) for k, x in enumerate(results)])


def assert_same(got, want, what="", tolerance=None, weak=False):
    """Two trees of arrays agree in structure, shapes, dtypes and values."""
    got, want = jax.tree.leaves_with_path(got), jax.tree.leaves_with_path(want)
    assert [path for path, _ in got] == [path for path, _ in want], f"{what}: structure"
    for (_, ours), (_, theirs) in zip(got, want, strict=True):
        if not hasattr(theirs, "shape") or isinstance(theirs, np.dtype):
            assert ours == theirs, what
            continue
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), f"{what}: type"
        if weak:
            assert ours.weak_type == theirs.weak_type, f"{what}: weak type"
        if _is_float(theirs):
            limit = TOLERANCES.get(theirs.dtype.name, 0) if tolerance is None else tolerance
            pair = (np.asarray(x).astype(dtypes.widest(x.dtype)) for x in (ours, theirs))
            np.testing.assert_allclose(*pair, rtol=limit, atol=limit, err_msg=what)
        else:
            np.testing.assert_array_equal(np.asarray(ours), np.asarray(theirs), err_msg=what)


def _check_vmap(function, operands, mapped, tolerance):
    """Mapping over some operands gives what a loop does. Floats differ between the two rows."""
    stack = fuselet.numpy.stack
    second = [x * 0.875 if k in mapped and _is_float(x) else x for k, x in enumerate(operands)]
    pairs = enumerate(zip(operands, second, strict=True))
    batch = [stack(pair) if k in mapped else pair[0] for k, pair in pairs]
    axes = tuple(0 if k in mapped else None for k in range(len(operands)))
    want = jax.tree.map(lambda *rows: stack(rows), function(*operands), function(*second))
    assert_same(fuselet.vmap(function, axes)(*batch), want, f"vmap over {axes}", tolerance)


def check(case):
    """Compare one case with JAX, and its `jit` and `vmap` with its eager results."""
    reference, references = _bound(case, jax)
    function, operands = _bound(case, fuselet)
    differentiate = case.grad and any(map(_is_float, operands))

    def expected(*arrays):
        return reference(*arrays), differentiate and _gradients(jax, reference, arrays)

    want, want_gradients = (jax.jit(expected) if case.jit else expected)(*references)
    got = function(*operands)
    assert_same(got, want, "eager", case.tolerance, case.weak)
    if differentiate:
        assert_same(_gradients(fuselet, function, operands), want_gradients, "grad", case.tolerance)
    if case.jit:
        assert_same(fuselet.jit(function)(*operands), got, "jit", case.tolerance, case.weak)
    if case.vmap and operands:
        everything = tuple(range(len(operands)))
        for mapped in dict.fromkeys([everything, everything[:1], everything[-1:]]):
            _check_vmap(function, operands, mapped, case.tolerance)


def _parameters(function):
    """Names, kinds and simple defaults. JAX's private parameters are left out."""

    def default(value):
        simple = value is None or isinstance(value, bool | int | float | str | tuple)
        return value if simple or value is inspect.Parameter.empty else "an object"

    parameters = inspect.signature(function).parameters.values()
    return [(p.name, p.kind, default(p.default)) for p in parameters if p.name[0] != "_"]


def require_pinned_jax():
    """Skip unless JAX has the minor version of pyproject.toml: signatures change between them."""
    project = (Path(__file__).parents[1] / "pyproject.toml").read_text()
    pinned = re.search(r'"jax==([\d.]+)"', project)[1]
    if jax.__version__.split(".")[:2] != pinned.split(".")[:2]:
        pytest.skip(f"signatures are pinned to JAX {pinned}, but {jax.__version__} is installed")


def check_signature(name):
    """The function takes the parameters that JAX's does, with the same defaults."""
    require_pinned_jax()
    ours, theirs = resolve(fuselet, name), resolve(jax, name)
    if isinstance(theirs, jax.numpy.ufunc):
        assert len(_parameters(ours)) == theirs.nin
    else:
        assert _parameters(ours) == _parameters(theirs)


def public_functions(module):
    """The dotted names of the functions in the `__all__` of a fuselet module, given by name."""
    members = resolve(fuselet, module)
    functions = {name: getattr(members, name) for name in members.__all__}
    names = [n for n, f in functions.items() if inspect.isfunction(f) and "fuselet" in f.__module__]
    return [f"{module}.{name}" for name in names]


def defined_in(package, *modules):
    """The public functions of a package that come from some of its private modules."""
    homes = {module.__name__ for module in modules}
    return {x for x in public_functions(package) if resolve(fuselet, x).__module__ in homes}


def uncovered(module, cases):
    """The public functions of a module that have no case, under any of their names."""
    names = public_functions(module)
    covered = {resolve(fuselet, c.name) for c in cases if c.name in names}
    return [name for name in names if resolve(fuselet, name) not in covered]
