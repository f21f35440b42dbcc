"""The names that widely used JAX libraries and models refer to must all exist."""

from functools import reduce
from pathlib import Path

import fuselet
import fuselet.experimental.ode
import fuselet.numpy as xp

NAMES = Path(__file__).with_name("names.txt").read_text().split()


def exists(name):
    """`Array.at.set` stands for `x.at[i].set`, and `Array.sum` for `x.sum`."""
    owners = {"Array.at.": xp.zeros((2, 2)).at[0], "Array.": xp.zeros((2, 2)), "": fuselet}
    prefix = next(prefix for prefix in owners if name.startswith(prefix))
    try:
        reduce(getattr, name.removeprefix(prefix).split("."), owners[prefix])
    except AttributeError:
        return False
    return True


def test_every_name_exists():
    assert len(NAMES) == 841
    assert [name for name in NAMES if not exists(name)] == []
