"""Write `stubs/` from the source, or with `--check` say whether it is current.

Each public module's stub has the signature of every function that the module exports, copied from
wherever that is defined. Classes and values are imported from their private modules, which are
annotated. One more stub declares the members that `fuselet.numpy` attaches to arrays at run time.
"""

from __future__ import annotations

import ast
import builtins
import copy
import importlib
import inspect
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from stub_overloads import VOCABULARY, overloaded
from surface import ROOT, SOURCE, public_modules

from fuselet._core.array import Array
from fuselet._core.members import NumpyMembers

STUBS = ROOT / "stubs"
HEADER = "# Generated from the source by `make stubs`. Do not edit.\n"
# These keep a signature.
TRANSPARENT = {"boundary", "eager_jit", "eager_shortcut", "overload", "takes_out_sharding"}
MEMBERS = ast.FunctionDef, ast.AnnAssign, ast.Assign
Origin = tuple[str, str | None]  # A module, and a name in it or None for the module itself.


def path_of(module: str) -> Path:
    path = SOURCE.joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


@cache
def bindings(module: str) -> dict[str, Origin | list[ast.stmt]]:
    """For each top-level name of a module, where it comes from or the statements that define it."""
    found: dict[str, Any] = {}
    for top in ast.parse(path_of(module).read_text()).body:
        for node in top.body if isinstance(top, ast.If) else [top]:
            match node:
                case ast.Import():
                    found |= {x.asname or x.name: (x.name, None) for x in node.names}
                case ast.ImportFrom():
                    found |= {x.asname or x.name: (node.module, x.name) for x in node.names}
                case ast.Assign([ast.Name(name)], ast.Name(other)) if other in found:
                    found[name] = module, other
                case ast.FunctionDef(name) | ast.ClassDef(name):
                    found.setdefault(name, []).append(node)
                case ast.Assign([target]) | ast.AnnAssign(target):
                    found |= {x.id: [node] for x in ast.walk(target) if isinstance(x, ast.Name)}
    return found


def definition(module: str, name: str | None) -> Origin:
    """Follow imports and aliases to where a name is defined."""
    if name is None or not module.startswith("fuselet"):
        return module, name
    bound = bindings(module).get(name)
    if bound is None or bound == (module, name):
        return f"{module}.{name}", None
    return definition(*bound) if isinstance(bound, tuple) else (module, name)


def statements(module: str, name: str | None) -> list[Any]:
    bound = bindings(module)[name] if name and module.startswith("fuselet") else []
    return bound if isinstance(bound, list) else []


def decorators(node: ast.FunctionDef) -> set[str]:
    return set(map(ast.unparse, node.decorator_list))


class Stub:
    def __init__(self, module: str, exported: list[str]) -> None:
        self.module, self.lines = module, list[str]()
        self.taken, self.local = set(exported), dict[Origin, str]()
        self.imports: set[str] = set()

    def bring(self, origin: Origin, name: str) -> None:
        """Make `name` stand for something, by an import or else by a copy of its definition."""
        self.local.setdefault(origin, name)
        self.taken.add(name)
        module, original = origin
        if original is None and module.startswith("fuselet."):
            module, _, original = module.rpartition(".")
        elif module == self.module and original is not None:
            for node in statements(module, original):
                self.lines.append(ast.unparse(self.declared(node, module, name)))
            return
        statement = f"from {module} import {original}" if original else f"import {module}"
        self.imports.add(statement if name == (original or module) else f"{statement} as {name}")

    def name_for(self, module: str, name: str) -> str:
        """What this stub calls the thing that `module` calls `name`."""
        if name not in bindings(module) and name not in VOCABULARY:
            if not hasattr(builtins, name) or name not in self.taken:
                return name
            self.imports.add("import builtins")
            return f"builtins.{name}"
        origin = VOCABULARY.get(name) or definition(module, name)
        if origin not in self.local:
            while name in self.taken:
                name = f"_{name}"
            self.bring(origin, name)
        return self.local[origin]

    def translated(self, node: ast.expr, module: str) -> ast.expr:
        node = copy.deepcopy(node)
        for part in ast.walk(node):
            if isinstance(part, ast.Name):
                part.id = self.name_for(module, part.id)
        return node

    def declared(self, node: Any, module: str, name: str | None = None) -> ast.stmt:
        """A definition without its implementation, under another name if one is given."""
        node = copy.deepcopy(node)
        match node:
            case ast.FunctionDef():
                self._declare_function(node, module)
            case ast.ClassDef():
                node.bases = [self.translated(base, module) for base in node.bases]
                members = (x for x in node.body if isinstance(x, MEMBERS))
                node.body = [self.declared(x, module) for x in members] or [ast.Pass()]
                node.decorator_list = [self.translated(x, module) for x in node.decorator_list]
            case ast.AnnAssign():
                is_alias = "TypeAlias" in ast.unparse(node.annotation)
                node.annotation = self.translated(node.annotation, module)
                node.value = self.translated(node.value, module) if is_alias else None
            case ast.Assign():
                node.value = self.translated(node.value, module)
        node.name = name or getattr(node, "name", None)
        return node

    def _declare_function(self, node: ast.FunctionDef, module: str) -> None:
        def shown(default: Any) -> Any:
            is_plain = default is None or isinstance(
                getattr(default, "operand", default), ast.Constant
            )
            return default if is_plain else ast.Constant(...)

        for parameter in ast.walk(node.args):
            if isinstance(parameter, ast.arg) and parameter.annotation:
                parameter.annotation = self.translated(parameter.annotation, module)
        node.args.defaults = list(map(shown, node.args.defaults))
        node.args.kw_defaults = list(map(shown, node.args.kw_defaults))
        node.returns = node.returns and self.translated(node.returns, module)
        kept = (x for x in node.decorator_list if ast.unparse(x) not in TRANSPARENT - {"overload"})
        node.decorator_list = [self.translated(x, module) for x in kept]
        summary = " ".join((ast.get_docstring(node) or "").partition("\n\n")[0].split())
        node.body = [ast.Expr(ast.Constant(summary if 0 < len(summary) < 91 else ...))]

    def text(self) -> str:
        return HEADER + "\n".join([*sorted(self.imports), *self.lines, ""])


def signatures(origin: Origin) -> list[ast.FunctionDef]:
    """The definitions that give a plain function its type; none for anything else."""
    nodes = statements(*origin)
    if not all(isinstance(x, ast.FunctionDef) and decorators(x) <= TRANSPARENT for x in nodes):
        return []
    written = [node for node in nodes if "overload" in decorators(node)]
    return written or [variant for node in nodes for variant in overloaded(origin[0], node)]


def module_stub(module: str) -> str:
    loaded = importlib.import_module(module)
    origins = {name: definition(module, name) for name in loaded.__all__}
    children = [x for x in public_modules() if x.rpartition(".")[0] == module]
    stub = Stub(module, list(origins))
    stub.imports |= {
        f"from {module} import {x} as {x}" for *_, x in (c.split(".") for c in children)
    }
    # What is imported comes first, so that the signatures find it under its public name.
    others = {name: origin for name, origin in origins.items() if not signatures(origin)}
    for name, origin in sorted(others.items(), key=lambda item: (item[1][0] == module, item[0])):
        if origin[0] not in children and stub.local.get(origin) != name:
            stub.bring(origin, name)
    for name, origin in origins.items():
        stub.lines += [ast.unparse(stub.declared(x, origin[0], name)) for x in signatures(origin)]
    for name in "__version__", "__version_info__":
        if name in vars(loaded):
            stub.lines.append(f"{name}: {'str' if name == '__version__' else 'tuple[int, ...]'}")
    if module != "fuselet":  # The package's own only loads the submodules declared above.
        for node in statements(module, "__getattr__") if "__getattr__" in vars(loaded) else []:
            stub.lines.append(ast.unparse(stub.declared(node, module)))
    stub.lines.append(f"__all__ = {list(origins)}")
    return stub.text()


def member_lines(stub: Stub, name: str, member: Any) -> Iterator[str]:
    array = stub.name_for("fuselet._core.typing", "Array")
    if isinstance(member, property):
        result = type(getattr(importlib.import_module("fuselet.numpy").eye(2), name))
        shown = array if issubclass(result, Array) else result.__name__
        if shown not in (array, "int"):
            shown = stub.name_for(result.__module__, shown)
        yield from ("@property", f"def {name}(self) -> {shown}: ...")
        return
    function = inspect.unwrap(member)
    if "<locals>" in function.__qualname__:  # An operator, made by a factory.
        like = stub.name_for("fuselet._core.typing", "ArrayLike")
        result = f"tuple[{array}, {array}]" if "divmod" in name else array
        if name in ("__eq__", "__ne__"):
            yield f"def {name}(self, other: object, /) -> {result}: ...  # type: ignore[override]"
        elif name.startswith("__") and "other" in inspect.signature(function).parameters:
            yield f"def {name}(self, other: {like}, /) -> {result}: ..."
        else:
            yield f"def {name}(self, /) -> {result}: ..."
        return
    for node in signatures((function.__module__, function.__name__)):
        method: Any = stub.declared(node, function.__module__, name)
        first = (method.args.posonlyargs or method.args.args)[0]
        first.annotation = ast.Name(stub.name_for("fuselet._core.typing", "Any"))
        yield from ast.unparse(method).splitlines()


def members_stub() -> str:
    members = {name: x for name, x in vars(NumpyMembers).items() if callable(getattr(x, "fget", x))}
    stub = Stub(NumpyMembers.__module__, list(members))
    body = [line for name in sorted(members) for line in member_lines(stub, name, members[name])]
    stub.lines += ["class NumpyMembers:", "    __slots__ = ()", *(f"    {line}" for line in body)]
    return stub.text()


def tidied(text: str, path: Path) -> str:
    for action in ["check", "--fix-only", "--select", "I"], ["format"]:
        command = [sys.executable, "-m", "ruff", *action, "-q", "--stdin-filename", str(path), "-"]
        text = subprocess.run(
            command, input=text, text=True, stdout=subprocess.PIPE, check=True
        ).stdout
    return text


def main() -> None:
    texts = {module: module_stub(module) for module in public_modules()}
    texts[NumpyMembers.__module__] = members_stub()
    paths = {x: STUBS / path_of(x).relative_to(SOURCE).with_suffix(".pyi") for x in texts}
    wanted = {path: tidied(texts[module], path) for module, path in paths.items()}
    present = {path: path.read_text() for path in STUBS.rglob("*.pyi")}
    stale = sorted(path for path in wanted | present if wanted.get(path) != present.get(path))
    if "--check" in sys.argv and stale:
        sys.exit(f"Out of date; run `make stubs`: {' '.join(map(str, stale))}")
    for path in stale:
        path.unlink(missing_ok=True)
        if path in wanted:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(wanted[path])


if __name__ == "__main__":
    main()
