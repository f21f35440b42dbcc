"""Pytrees to and from the contents of a file, in which each leaf is named by its dotted path."""

from __future__ import annotations

import os
from collections.abc import Collection
from typing import Any, TypeVar, overload

import numpy as np

from fuselet import _fused
from fuselet._api.mesh_device import barrier, device_for
from fuselet._core import dtypes, errors, job, pytree
from fuselet._core.array import Array, Concrete
from fuselet._core.dtypes import DType
from fuselet._core.nodes import keystr
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet._module import row_orders
from fuselet.io._contents import Contents, DamageError, Entry, Plain
from fuselet.io._files import PathLike, reading, write

_Tree = TypeVar("_Tree")
_MOST_LISTED = 10
ANYTHING = object()  # A leaf of `like` that takes whatever the file has.


def leaves_by_name(tree: Any) -> dict[str, Any]:
    """The leaves by their dotted paths, which a file needs to be distinct."""
    named: dict[str, Any] = {}
    for path, leaf in pytree.flatten_with_path(tree)[0]:
        name = keystr(path, simple=True, separator=".")
        if name in named or "\0" in name:
            raise ValueError(located(f"the path {name!r} does not name one leaf. Rename a key."))
        named[name] = leaf
    return named


def save(path: PathLike, tree: Any) -> None:
    """Write a pytree of arrays, numbers and strings: as safetensors if `path` ends so, else as npz.

    Leaves pass through the host one at a time. If the save fails or is killed, an earlier file at
    `path` is left whole. If any leaf is sharded, all ranks must call this, and rank 0 writes.

    >>> import tempfile
    >>> import fuselet.numpy as jnp
    >>> from fuselet import io
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     io.save(f"{folder}/w.safetensors", {"head": {"w": jnp.ones(2)}})
    ...     io.load(f"{folder}/w.safetensors")["head.w"].tolist()
    [1.0, 1.0]
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(located(f"the path comes first, and it cannot be a {type(path).__name__}."))
    contents = Contents(marks_rows=True)
    for name, leaf in (leaves_by_name(tree) | _fused.marks(row_orders(tree))).items():
        if isinstance(leaf, Plain) and not isinstance(leaf, np.number):
            contents.values[name] = leaf
        else:
            contents.arrays[name] = _entry(name, leaf)
    write_for(tree, path, contents)


def is_sharded(tree: Any) -> bool:
    return any(isinstance(x, Concrete) and x._device._local for x in pytree.flatten(tree)[0])


def write_for(tree: Any, path: PathLike, contents: Contents) -> None:
    """Write a tree's contents. If it is sharded, all ranks read them, in the order of the file."""
    if not is_sharded(tree):
        write(path, contents)
        return
    contents.arrays = dict(sorted(contents.arrays.items(), key=lambda x: -x[1].dtype.itemsize))
    if job.current.rank == 0:
        write(path, contents)
    else:
        for entry in contents.arrays.values():
            entry.read()
    barrier()


def _entry(name: str, leaf: Any) -> Entry:
    if isinstance(leaf, Array):
        error = errors.ConcretizationTypeError
        return Entry(leaf.shape, leaf.dtype, lambda: leaf._values(error, "saves"), leaf.weak_type)
    if isinstance(leaf, np.ndarray) and hasattr(leaf, "mask"):
        raise TypeError(located(f"files hold no masks, but `{name}` has one. Use its .filled()."))
    if isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.newbyteorder("=") in dtypes.ALL:
        dtype = leaf.dtype.newbyteorder("=")
        return Entry(leaf.shape, dtype, lambda: np.asarray(leaf, dtype))
    kind = getattr(leaf, "dtype", type(leaf).__name__)
    raise TypeError(located(f"only arrays, numbers and strings are saved, but `{name}` is {kind}."))


@overload
def load(
    path: PathLike, like: None = None, strict: bool = True, *, interleaved: bool = False
) -> dict[str, Any]: ...
@overload
def load(
    path: PathLike, like: _Tree, strict: bool = True, *, interleaved: bool = False
) -> _Tree: ...
def load(
    path: PathLike, like: Any = None, strict: bool = True, *, interleaved: bool = False
) -> Any:
    """Read a file into a tree like `like`, or without one into a flat dict by dotted path.

    Arrays get the devices or shardings of the leaves that they replace, which may also be what
    `eval_shape` gives. Missing names, extra names and other dtypes are errors; unless `strict`,
    they are kept, ignored and converted. A wrong shape is always an error, as is loading no leaf.

    Fused weights are put into the order of `like`, be that plain or tensor-parallel. If a file does
    not record its order, `interleaved` declares that its model was split as `like` is.
    """
    with reading(path) as contents:
        if like is None and not interleaved:
            return {name: fetch(contents, name) for name in names_in(contents)}
        wanted, present = leaves_by_name(like), names_in(contents)
        if strict or (wanted and wanted.keys().isdisjoint(present)):
            check_names(wanted, present)
        return restore(contents, like, strict, interleaved)


def names_in(contents: Contents) -> list[str]:
    return [*contents.arrays, *contents.values]


def check_names(wanted: Collection[str], present: Collection[str]) -> None:
    def listed(names: set[str]) -> str:
        more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
        return ", ".join(f"`{name}`" for name in sorted(names)[:_MOST_LISTED]) + more

    ours, theirs = set(_fused.unmarked(wanted)), set(_fused.unmarked(present))
    missing, extra = ours - theirs, theirs - ours
    faults = [f"it lacks {listed(missing)}"] if missing else []
    faults += [f"the tree has no place for its {listed(extra)}"] if extra else []
    if faults:
        raise DamageError("; ".join(faults))


def restore(contents: Contents, like: _Tree, strict: bool, interleaved: bool) -> _Tree:
    """`like`, with the leaves that the file has. All are checked before any is read."""
    leaves, present = leaves_by_name(like), set(names_in(contents))
    in_state = pytree.lie_within(like, _is_optimizer_state)
    for (name, leaf), widens in zip(leaves.items(), in_state, strict=True):
        if name in present and leaf is not ANYTHING:
            _check_leaf(contents, name, leaf, strict, widens)
    _reorder(contents, leaves, row_orders(like) | _fused.marked_orders(leaves), interleaved)
    loaded = [fetch(contents, name, x) if name in present else x for name, x in leaves.items()]
    return pytree.flatten(like)[1].unflatten(loaded)


def _is_optimizer_state(node: Any) -> bool:
    """The optimiser chooses the precision of its state, so a wider dtype is accepted."""
    return type(node).__module__.startswith("fuselet.optim.")


def _reorder(
    contents: Contents, names: Collection[str], wanted: dict[str, _fused.Parts], interleaved: bool
) -> None:
    """Make the named arrays come with their rows in the `wanted` order, or else the plain one."""
    if interleaved and not wanted:
        problem = "interleaved=True needs a tensor-parallel model to load into."
        raise ValueError(located(f"{problem} Saved again from that, the file suits any model."))
    stored = _fused.marked_orders(contents.arrays)
    if not contents.marks_rows:
        unknown = sorted(contents.arrays.keys() & wanted.keys() - stored.keys())
        if unknown and not interleaved:
            raise DamageError(
                f"it does not say in which order the rows of `{unknown[0]}` lie. If it was saved "
                "from a plain model, load it into one and split that afterwards. If its model was "
                "split as this one is, pass interleaved=True"
            )
        stored = wanted | stored
    for name in contents.arrays.keys() & names:
        entry, old, new = contents.arrays[name], stored.get(name, ()), wanted.get(name, ())
        if old != new:
            contents.arrays[name] = entry.taken(*_fused.reordering(name, entry.shape, old, new))


def _on_device(dtype: DType) -> DType:
    return dtypes.canonical(dtype) if dtype in dtypes.ALL else dtype


def _check_leaf(contents: Contents, name: str, like: Any, strict: bool, widens: bool) -> None:
    entry, wanted = contents.arrays.get(name), tuple(getattr(like, "shape", ()))
    is_text = isinstance(contents.values.get(name), str)
    if is_text and hasattr(like, "dtype") and not isinstance(like, np.str_):
        raise DamageError(f"`{name}` is a string there, but an array in the tree")
    if (shape := entry.shape if entry else ()) != wanted:
        raise DamageError(f"`{name}` has shape {shape} there, but {wanted} in the tree")
    if not entry or not hasattr(like, "dtype"):
        return
    # A device takes 64 bits as 32 unless x64 is on, but NumPy has no need to round.
    rounds = _is_numpy(like) and entry.dtype.itemsize > like.dtype.itemsize
    if rounds or _on_device(entry.dtype) != _on_device(like.dtype):
        pair = {entry.dtype, like.dtype}
        is_exact = widens and pair <= dtypes.INEXACT and np.can_cast(entry.dtype, like.dtype)
        if (strict and not is_exact) or not pair <= dtypes.ALL:
            advice = ". Use load(..., strict=False) to convert it" if pair <= dtypes.ALL else ""
            raise DamageError(
                f"`{name}` is {entry.dtype} there, but {like.dtype} in the tree{advice}"
            )


def _is_numpy(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.generic)


def fetch(contents: Contents, name: str, like: Any = None) -> Any:
    """One leaf. It is NumPy's if `like` is, or if it keeps 64 bits that a device would not."""
    if name in contents.values:
        return contents.values[name]
    entry = contents.arrays[name]
    stored, dtype = entry.read(), getattr(like, "dtype", entry.dtype)
    values = stored.astype(dtypes.storage(dtype), copy=False)
    may_lose = dtype in dtypes.INTEGERS and values is not stored
    if may_lose and (lost := stored[values != stored]).size:
        raise DamageError(f"`{name}` holds {lost[0]}, which does not fit in {dtype}")
    if _is_numpy(like) or (not isinstance(like, Concrete) and _on_device(dtype) != dtype):
        return values if isinstance(like, np.ndarray) else values[()]
    device = (
        like.device if isinstance(like, Concrete) else device_for(getattr(like, "sharding", None))
    )
    return Concrete(Type(entry.shape, dtype, entry.weak), device._upload(values), device)
