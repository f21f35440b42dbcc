"""Modules: immutable classes whose arrays are the leaves of a pytree.

While `__init__` runs, a module is an ordinary object. When it returns, the module is sealed: the
fields that hold arrays or modules become its children, and the others its settings, which `jit`
takes as static. Transformations then rebuild modules without ever calling `__init__`.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Never, Self, TypeVar, cast, dataclass_transform

import numpy as np

from fuselet import _fused
from fuselet import numpy as jnp
from fuselet._core import nodes, pytree
from fuselet._core.array import Array
from fuselet._core.nodes import GetAttrKey, KeyPath, Node, keystr
from fuselet._core.source import located
from fuselet._core.tracer import Tracer
from fuselet._core.typing import DTypeLike
from fuselet._layout import Layout, layout_of, snapshot
from fuselet._primitives.elementwise import stop_gradient

_Tree = TypeVar("_Tree")
_Module = TypeVar("_Module", bound="Module")
FROZEN = "frozen_fields"  # The setting in which `freeze` lists a module's fields.
_PYTORCH_KEYWORDS = {"bias": "use_bias", "elementwise_affine": "use_weight", "dim": "axis"}
_LINE = 100  # Columns of a `repr`.


def field(*, static: bool = False, trainable: bool = True, **options: Any) -> Any:
    """Declare a field of a module. Other options, such as `default`, are `dataclasses.field`'s.

    A static field is not a leaf of the pytree. A field that holds no array is always static.
    Optimisers leave alone a field that is not trainable.
    """
    metadata = {**(options.pop("metadata", None) or {}), "static": static, "trainable": trainable}
    return dataclasses.field(metadata=metadata, **options)


def is_array(value: Any) -> bool:
    """Whether a value is an array, fuselet's or NumPy's."""
    return isinstance(value, Array | np.ndarray | np.generic)


def is_inexact_array(value: Any) -> bool:
    """Whether a value is an array of floats or complex numbers, and so can have a gradient."""
    return is_array(value) and jnp.issubdtype(value.dtype, jnp.inexact)


def is_module(value: Any) -> bool:
    return isinstance(value, Module)


def _held_fixed(leaf: Any) -> Any:
    """A frozen array has no gradient, so an optimiser that knows nothing of modules leaves it."""
    return stop_gradient(leaf) if isinstance(leaf, Tracer) else leaf


@dataclass_transform(field_specifiers=(field, dataclasses.field))
class Module:
    """The base of layers and models: a frozen dataclass that is a pytree.

    Assign the fields in `__init__`, or only annotate them to have one made, and write `__call__`.

    >>> import fuselet.numpy as jnp
    >>> from fuselet import grad, layers
    >>> class Scale(layers.Module):
    ...     def __init__(self, size):
    ...         self.gain = jnp.ones(size)
    ...
    ...     def __call__(self, x):
    ...         return self.gain * x
    >>> grad(lambda model: model(3.0).sum())(Scale(2)).gain.tolist()
    [3.0, 3.0]
    """

    __slots__ = ("__dict__", "__weakref__", "_children", "_layout")
    _keeps_dtypes = False  # Whether `astype` skips it.
    _sets_precision = False  # Whether it obeys the `compute_dtype` that `mixed_precision` adds.
    _may_repeat = False  # Whether it may hold a parameter twice, as a view of other layers may.
    if TYPE_CHECKING:
        _children: tuple[Any, ...] = field(init=False)
        _layout: Layout = field(init=False)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        written = hasattr(cls.__init__, "written") or "__init__" in vars(cls)
        dataclasses.dataclass(init=not written, repr=False, eq=False)(cls)
        for declared in _declared(cls):
            if declared in vars(cls):  # A default would hide the field from `__getattr__`.
                delattr(cls, declared)
        cls.__init__ = _sealing(cls.__init__, written)  # type: ignore[method-assign]
        if hasattr(cls, "forward") and not any("__call__" in vars(base) for base in cls.__mro__):
            cls.__call__ = _refuse_call  # type: ignore[method-assign]
        nodes.register(cls, _NODE)

    if not TYPE_CHECKING:  # Or a type checker would accept every attribute.

        def __getattr__(self, name: str) -> Any:
            if name not in Module.__slots__ and hasattr(self, "_layout"):
                layout = self._layout
                if name in layout.names:
                    child = self._children[layout.names.index(name)]
                    is_frozen = name in layout.settings.get(FROZEN, ())
                    return pytree.tree_map(_held_fixed, child) if is_frozen else child
                if name in layout.settings:
                    value = layout.settings[name]  # Equal modules share it.
                    return snapshot(value) if type(value) is list else value
            return object.__getattribute__(self, name)  # This raises the right error.

        def __setattr__(self, name: str, value: Any) -> None:
            if hasattr(self, "_layout"):
                raise dataclasses.FrozenInstanceError(
                    f"a {type(self).__name__} cannot be changed. Make a new one with "
                    f"`layers.tree_at(lambda m: m.{name}, module, value)`."
                )
            object.__setattr__(self, name, value)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._layout.names, *self._layout.settings]

    def __reduce__(self) -> tuple[Any, ...]:
        return _assemble, (self._layout, self._children)

    def __repr__(self) -> str:
        return _text(self, 0)

    def named_parameters(self) -> list[tuple[str, Array]]:
        """The trainable arrays of floats, each with its path, such as `blocks.0.mlp.weight`."""
        pairs = zip(named_leaves(self).items(), trainable_flags(self), strict=True)
        return [(name, x) for (name, x), learns in pairs if learns and is_inexact_array(x)]

    def parameters(self) -> list[Array]:
        """The trainable arrays of floats."""
        return [parameter for _, parameter in self.named_parameters()]

    def num_parameters(self) -> int:
        """How many numbers the parameters hold."""
        return sum(parameter.size for parameter in self.parameters())

    def state_dict(self) -> dict[str, Array]:
        """Every array, trainable or not, by its dotted path.

        A tensor-parallel layer adds empty arrays, whose names give the order of its fused rows.
        """
        return named_leaves(self) | _fused.marks(row_orders(self))

    @property
    def _row_orders(self) -> dict[str, _fused.Parts]:
        """The fields whose rows are interleaved, and how."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> Self:
        """A copy that holds the arrays of `state`, converted to the dtypes of those they replace.

        With `strict`, missing and unexpected names are errors. A wrong shape always is, and so is
        a `state` that has none of the names.
        """
        return with_named_leaves(self, state, strict)

    @property
    def training(self) -> bool:
        """Whether this module is in training mode, as it is until `eval` is called."""
        return self._layout.training

    def train(self, mode: bool = True) -> Self:
        """A copy in training mode, or with `mode=False` in inference mode, at every depth."""
        return inference_mode(self, not mode)

    def eval(self) -> Self:
        """A copy in inference mode: without dropout, and normalising by running statistics."""
        return inference_mode(self)

    def astype(self, dtype: DTypeLike) -> Self:
        """A copy whose arrays of floats have another dtype."""
        return pytree.tree_map(
            lambda x: jnp.asarray(x, dtype) if is_inexact_array(x) and jnp.isrealobj(x) else x,
            self,
            is_leaf=lambda x: is_module(x) and x._keeps_dtypes,
        )


_set_children, _set_layout = vars(Module)["_children"].__set__, vars(Module)["_layout"].__set__


def _assemble(layout: Layout, children: Iterable[Any]) -> Any:
    module = object.__new__(layout.kind)
    _set_children(module, tuple(children))
    _set_layout(module, layout)
    return module


_NODE = Node(
    operator.attrgetter("_children", "_layout"),
    _assemble,
    lambda module: list(map(GetAttrKey, module._layout.names)),
    has_buffers=True,
)


def _declared(kind: Any) -> dict[str, dataclasses.Field[Any]]:
    return {declared.name: declared for declared in dataclasses.fields(kind)}


def _refuse_call(self: Module, *args: Any, **kwargs: Any) -> Never:
    name = type(self).__name__
    raise TypeError(located(f"{name} defines `forward`. To call it, name that method `__call__`."))


def _sealing(initialise: Callable[..., None], written: bool) -> Callable[..., None]:
    """A constructor that seals the module when the outermost one returns."""

    @functools.wraps(initialise)
    def __init__(self: Module, /, *args: Any, **kwargs: Any) -> None:
        for theirs in kwargs.keys() & _PYTORCH_KEYWORDS:
            taken, ours = inspect.signature(initialise).parameters, _PYTORCH_KEYWORDS[theirs]
            if ours in taken and theirs not in taken:
                raise TypeError(located(f"{type(self).__name__} takes `{ours}=`, not `{theirs}=`."))
        initialise(self, *args, **kwargs)
        if type(self).__init__ is __init__:  # A base class's constructor leaves that to this one.
            _seal(self)
            check_untied(self)

    if written:  # Subclasses inherit a constructor that was written by hand.
        vars(__init__)["written"] = True
    return __init__


def _seal(module: Module) -> None:
    kind, values = type(module), dict(vars(module))
    declared = _declared(kind)
    for name, declaration in declared.items():
        if name not in values and declaration.default is not dataclasses.MISSING:
            values[name] = declaration.default
        elif name not in values and declaration.default_factory is not dataclasses.MISSING:
            values[name] = declaration.default_factory()
        elif name not in values:
            raise TypeError(located(f"{kind.__name__}.__init__ did not assign the field `{name}`."))
    for name in values:
        if hasattr(kind, name):
            raise TypeError(
                located(f"{kind.__name__} has a class attribute `{name}`: rename the field.")
            )
    ordered = {name: values[name] for name in [*declared, *values]}
    sealed = module_of(kind, ordered, training=not values.get("inference", False))
    vars(module).clear()
    _set_children(module, sealed._children)
    _set_layout(module, sealed._layout)


def check_untied(module: Module) -> None:
    """Refuse a parameter that is held twice, since each place would get updates of its own."""
    is_record = not callable(module) and not hasattr(type(module).__init__, "written")
    if is_record or module._may_repeat:  # A record only holds values, as a dict does.
        return
    arrays = list(filter(is_array, pytree.flatten(module)[0]))
    if len(set(map(id, arrays))) == len(arrays):
        return
    places: dict[int, str] = {}
    for name, x in Module.named_parameters(module):
        if (first := places.setdefault(id(x), name)) != name and _is_shaped(x):
            raise ValueError(
                located(
                    f"this {type(module).__name__} holds one array as `{first}` and as `{name}`, "
                    "which training would pull apart. To share a layer or an array, keep it in "
                    "one field and use it twice in `__call__`. For two that start equal, copy it "
                    "with `tree.map(jnp.copy, ...)`. Declare a constant `field(trainable=False)`."
                )
            )


def module_of(kind: type[Module], values: dict[str, Any], training: bool) -> Module:
    """A module made of some fields, which are sorted into children and settings."""
    declared = _declared(kind)
    children, settings = {}, {}
    for name, value in snapshot(values).items():
        marked = name in declared and declared[name].metadata.get("static", False)
        if _is_setting(value, marked, f"{kind.__name__}.{name}"):
            settings[name] = value
        else:
            children[name] = value
    return _assemble(layout_of(kind, tuple(children), settings, training), children.values())


def _is_setting(value: Any, marked: bool, name: str) -> bool:
    """Whether a field is static: it is `marked` so, or holds something but no array or module."""
    leaves = pytree.flatten(value, None if marked else is_module)[0]
    settings = [leaf for leaf in leaves if not is_module(leaf) and not _is_shaped(leaf)]
    if marked and len(settings) < len(leaves):
        raise TypeError(
            located(f"the static field {name} holds an array. Use `field(trainable=False)`.")
        )
    if marked or (settings and len(settings) == len(leaves)):
        return True
    for setting in settings:
        if not isinstance(setting, int | float):
            raise TypeError(
                located(
                    f"the field {name} mixes arrays or modules with {setting!r}. Give that a field "
                    "of its own, or wrap a function in `layers.Lambda`."
                )
            )
    return False


def _is_shaped(value: Any) -> bool:
    """Whether a value is an array or stands for one. NumPy's scalars count as numbers."""
    return hasattr(value, "dtype") and hasattr(value, "shape") and not isinstance(value, _SCALARS)


_SCALARS = type, np.generic, np.dtype


def fields_of(module: Module) -> dict[str, Any]:
    """The children and then the settings of a module, by name."""
    layout = module._layout
    return dict(zip(layout.names, module._children, strict=True)) | layout.settings


def changed(module: _Module, **changes: Any) -> _Module:
    """A module with some fields replaced or added, without a call of its constructor."""
    return cast(_Module, module_of(type(module), fields_of(module) | changes, module.training))


def with_children(module: Module, children: Sequence[Any]) -> Any:
    return _assemble(module._layout, children)


def with_fields(module: Module, values: Sequence[Any]) -> Module:
    """A module laid out like another, with any values in the order of `fields_of`."""
    old = module._layout
    settings = dict(zip(old.settings, values[len(old.names) :], strict=True))
    return _assemble(Layout(old.kind, old.names, settings, old.training), values[: len(old.names)])


def map_modules(change: Callable[[str, Any], Any], tree: _Tree, prefix: str = "") -> _Tree:
    """A copy of a pytree in which each module, innermost first, is `change(path, module)`."""

    def visit(keys: KeyPath, node: Any) -> Any:
        if not is_module(node):
            return node
        path = ".".join(filter(None, [prefix, keystr(keys, simple=True, separator=".")]))
        fields = zip(node._layout.names, node._children, strict=True)
        inner = [map_modules(change, x, f"{path}.{name}".lstrip(".")) for name, x in fields]
        return change(path, _assemble(node._layout, inner))

    nodes, structure = pytree.flatten_with_path(tree, is_module)
    return structure.unflatten(visit(keys, node) for keys, node in nodes)


def without_fields(module: _Module, *names: str) -> _Module:
    kept = {name: value for name, value in fields_of(module).items() if name not in names}
    return cast(_Module, module_of(type(module), kept, module.training))


def inference_mode(tree: _Tree, value: bool = True) -> _Tree:
    """A copy of a pytree with every module in inference mode, or with `False` in training mode."""

    def switched(node: Any) -> Any:
        if not is_module(node):
            return node
        old = node._layout
        settings = old.settings | ({"inference": value} if "inference" in old.settings else {})
        layout = layout_of(old.kind, old.names, settings, not value)
        return _assemble(layout, inference_mode(node._children, value))

    return pytree.tree_map(switched, tree, is_leaf=is_module)


def trainable(tree: Any) -> Any:
    """A pytree like `tree`, with False for the leaves in fields that are not trainable."""

    def mask(node: Any) -> Any:
        if not is_module(node):
            return True
        declared = _declared(type(node)).items()
        fixed = {name for name, x in declared if not x.metadata.get("trainable", True)}
        fixed.update(node._layout.settings.get(FROZEN, ()))
        children = [
            pytree.tree_map(lambda _: False, child) if name in fixed else trainable(child)
            for name, child in zip(node._layout.names, node._children, strict=True)
        ]
        return _assemble(node._layout, children)

    return pytree.tree_map(mask, tree, is_leaf=is_module)


def trainable_flags(tree: Any) -> list[bool]:
    """For each leaf of a pytree, whether it is trainable."""
    return pytree.flatten(trainable(tree))[0]


def named_leaves(tree: Any, root: KeyPath = ()) -> dict[str, Any]:
    """The leaves of a pytree by their dotted paths."""
    leaves = pytree.flatten_with_path(tree)[0]
    return {keystr(root + path, simple=True, separator="."): leaf for path, leaf in leaves}


def modules_in(tree: Any, root: KeyPath = ()) -> Iterator[tuple[KeyPath, Module]]:
    """The modules of a pytree at every depth, with their paths."""
    for path, node in pytree.flatten_with_path(tree, is_module)[0]:
        if is_module(node):
            yield root + path, node
            for key, child in zip(pytree.child_keys(node), node._children, strict=True):
                yield from modules_in(child, (*root, *path, key))


def row_orders(tree: Any) -> dict[str, _fused.Parts]:
    """The order of each leaf whose rows are interleaved, by its dotted path."""
    return {
        name: parts
        for path, module in modules_in(tree)
        for held, parts in module._row_orders.items()
        for name in named_leaves(getattr(module, held, None), (*path, GetAttrKey(held)))
    }


def with_named_leaves(tree: _Tree, arrays: Mapping[str, Any], strict: bool) -> _Tree:
    """A copy of a pytree in which `arrays` replace the leaves at their dotted paths."""
    leaves = named_leaves(tree)
    missing = [name for name in leaves if name not in arrays]
    unexpected = [name for name in _fused.unmarked(arrays) if name not in leaves]
    overlaps = len(missing) < len(leaves)
    if (missing and not overlaps) or (strict and (missing or unexpected)):
        advice = "Pass strict=False to load the rest." if overlaps else "Nothing would be loaded."
        raise ValueError(
            located(
                f"the state does not match the {type(tree).__name__}: missing {missing}, "
                f"unexpected {unexpected}. {advice}"
            )
        )
    theirs, ours = _fused.marked_orders(arrays), row_orders(tree)
    for name in sorted(leaves.keys() - missing):  # Ranks must gather arrays in one order.
        old, new = leaves[name], arrays[name]  # Beside arrays, a field may hold plain numbers.
        if (shape := jnp.shape(new)) != jnp.shape(old):
            raise ValueError(located(f"`{name}` must have shape {jnp.shape(old)}, not {shape}."))
        if name in ours and name not in theirs:
            raise ValueError(
                located(
                    f"the state does not say in which order the rows of `{name}` lie. If it is a "
                    "plain model's, load it into one and split that afterwards. If its model was "
                    "split as this one is, load `model.state_dict() | state`."
                )
            )
        new = jnp.asarray(new, old.dtype) if hasattr(old, "dtype") else type(old)(new)
        if theirs.get(name) != ours.get(name):
            new = jnp.take(new, *_fused.reordering(name, shape, theirs[name], ours.get(name, ())))
        leaves[name] = new
    return pytree.flatten(tree)[1].unflatten(leaves.values())


def _text(value: Any, indent: int) -> str:
    """A value as `repr` shows it inside a module: on one line if it fits, and arrays by type."""
    if is_module(value):
        opening, closing = f"{type(value).__name__}(", ")"
        items = [(f"{name}=", item) for name, item in fields_of(value).items()]
    elif type(value) is dict:
        opening, items, closing = "{", [(f"{key!r}: ", x) for key, x in value.items()], "}"
    elif type(value) in (list, tuple) and value:
        opening, closing = "[]" if type(value) is list else ("(", "," * (len(value) == 1) + ")")
        items = [("", item) for item in value]
    elif _is_shaped(value):
        return f"{value.dtype}[{', '.join(map(str, value.shape))}]"
    else:
        return getattr(value, "__name__", None) or repr(value)
    parts = [label + _text(item, indent + 2) for label, item in items]
    line = opening + ", ".join(parts) + closing
    if indent + len(line) <= _LINE and "\n" not in line:
        return line
    margin = "\n" + " " * indent
    return opening + "".join(f"{margin}  {part}," for part in parts) + margin + closing[-1]
