"""The public names are a promise: each is documented, and nothing else looks public."""

import ast
import doctest
import importlib
import inspect
import re

import jax
import pytest
import reference
from surface import INTERNAL, ROOT, SOURCE, docstring, exports, is_ours, members, public_modules

import fuselet
from parity import require_pinned_jax

MODULES = public_modules()
# The first column of the table in its docstring.
SETTINGS = set(re.findall(r"`(\w+)`(?=.* \| )", fuselet.config.__doc__))
# Members that fuselet adds to classes of JAX's.
ADDED = {
    "ResizeMethod": {"from_string"},
    "Sharding": {"mesh", "spec"},  # Libraries read these of any array.
    "SingleDeviceSharding": {"device", "mesh", "spec"},
    "Wrapped": {"trace_count"},
}


def classes(module):
    return {name: x for name, x in exports(module).items() if isinstance(x, type) and is_ours(x)}


def promised(module):
    children = {x.rpartition(".")[2] for x in MODULES if x.rpartition(".")[0] == module}
    return {*exports(module), *children, *(SETTINGS if module == "fuselet.config" else ())}


@pytest.fixture(scope="module")
def pages():
    return reference.pages(MODULES)


@pytest.mark.parametrize("module", MODULES)
def test_a_module_shows_only_what_it_promises(module):
    loaded = importlib.import_module(module)
    assert {name for name in dir(loaded) if name[0] != "_"} == promised(module)
    assert len(set(loaded.__all__)) == len(loaded.__all__)


@pytest.mark.parametrize("module", MODULES)
def test_a_stub_exports_only_what_its_module_promises(module):
    path = ROOT.joinpath("stubs", *module.split("."))
    path = path / "__init__.pyi" if path.is_dir() else path.with_suffix(".pyi")
    stub = ast.parse(path.read_text("utf-8"))
    # A name that a stub imports is private unless it is in `__all__`, or imported "as" itself.
    names = {x.name for x in ast.walk(stub) if isinstance(x, ast.alias) and x.name == x.asname}
    for node in stub.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            target = getattr(node, "target", None) or node.targets[0]
            names |= {x.id for x in ast.walk(target) if isinstance(x, ast.Name)}
    assert {name for name in names if name[0] != "_"} <= promised(module)


@pytest.mark.parametrize("module", MODULES)
def test_each_name_has_a_docstring_and_is_in_the_reference(module, pages):
    assert docstring(importlib.import_module(module))
    assert [name for name, x in exports(module).items() if is_ours(x) and not docstring(x)] == []
    sections = dict(re.findall(r"^## `(\w+)`\n\n(.+)", pages[module], re.M))
    assert sections.keys() == exports(module).keys()
    assert not any(text.startswith("#") for text in sections.values())
    assert " at 0x" not in pages[module]


def counterpart_members(module, name):
    """The members of JAX's class of that name, or None if there is no such class."""
    try:
        theirs = getattr(importlib.import_module(module.replace("fuselet", "jax")), name)
    except (ImportError, AttributeError):
        return None
    array, device = jax.numpy.ones(1), jax.devices()[0]
    # Some members are seen only on instances.
    instances = {
        "AbstractMesh": [jax.sharding.Mesh([device], "i")],  # In fuselet, it is a kind of mesh.
        "Array": [array],
        "Device": [device],
        "Lowered": [jax.jit(abs).trace(1)],  # In fuselet, the two stages are one class.
        "Mesh": [jax.sharding.Mesh([device], "i")],
        "Tolerance": [jax.lax.Tolerance(atol=1.0)],
        "Traced": [jax.jit(abs).lower(1)],
        "Tracer": [array],
        "Wrapped": [jax.jit(abs)],
        "custom_vjp": [jax.custom_vjp(abs)],
        "ndarray": [array],
    }
    fields = inspect.get_annotations(theirs)
    return {*fields, *(key for x in [theirs, *instances.get(name, [])] for key in dir(x))}


@pytest.mark.parametrize("module", [module for module in MODULES if classes(module)])
def test_each_member_of_a_class_is_jaxs_or_documented(module):
    """Give a member that fails an underscore or a docstring."""
    require_pinned_jax()
    unexplained = []
    for name, kind in classes(module).items():
        theirs = counterpart_members(module, name)
        for key, owner in members(kind).items():
            if theirs is not None:
                is_explained = key in theirs or key in ADDED.get(name, ())
            else:  # The class's docstring covers its fields, and what calling it does.
                member = vars(owner).get(key)
                is_field = not (inspect.isroutine(member) or isinstance(member, property))
                is_explained = is_field or key == "__call__" or docstring(getattr(kind, key))
            unexplained += [] if is_explained else [f"{name}.{key}"]
    assert unexplained == []


def test_the_list_of_internal_members_is_current():
    kinds = {base for x in MODULES for kind in classes(x).values() for base in kind.__mro__}
    declared = {
        f"{kind.__name__}.{key}"
        for kind in filter(is_ours, kinds)
        for key in (*vars(kind), *inspect.get_annotations(kind))
    }
    assert {f"{name}.{key}" for name, keys in INTERNAL.items() for key in keys.split()} <= declared


def with_examples():
    paths = (x for x in SOURCE.rglob("*.py") if re.search(r"^ *>>> ", x.read_text("utf-8"), re.M))
    names = (".".join(path.relative_to(SOURCE).with_suffix("").parts) for path in paths)
    return sorted(name.removesuffix(".__init__") for name in names)


@pytest.mark.parametrize("module", with_examples())
def test_the_examples_in_docstrings(module):
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted and not failed
