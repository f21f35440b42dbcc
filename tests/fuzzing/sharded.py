"""Random programs under random shardings, against the same programs unsharded.

Every rank of a job runs this: `python -m fuselet --nproc 4 -m fuzzing.sharded FIRST END`.
"""

import math
import random
import sys
from dataclasses import replace

import numpy as np

import fuselet as fl
from fuselet import NamedSharding, P, lax
from fuselet._control.call import inlined
from fuzzing.cases import Case

SIZES = 4, 8, 8, 12, 16, 6, 3


def meshes():
    count = fl.device_count()
    backwards = fl.sharding.Mesh(np.arange(count)[::-1], "c")
    return [fl.make_mesh([count // 2, 2], ["a", "b"]), fl.make_mesh([count], ["a"]), backwards]


def any_sharding(draw, mesh, shape):
    entries = [[] for _ in shape]
    for name in draw.sample(mesh.axis_names, len(mesh.axis_names)):
        counts = [math.prod(mesh.shape[n] for n in (*entry, name)) for entry in entries]
        fitting = [e for e, size, n in zip(entries, shape, counts, strict=True) if size % n == 0]
        if fitting and draw.random() < 0.85:
            draw.choice(fitting).append(name)
    return NamedSharding(mesh, P(*entries))


def randomly_sharded(draw, function, *args):
    """The flat results of a function, whose arguments and some other values get any shardings."""
    jaxpr = fl.make_jaxpr(function)(*args)
    program, (usual, *others) = inlined(jaxpr.program), meshes()
    share, mixes = draw.choice([0, 0.05, 0.3]), draw.random() < 0.15

    def sharding(x):
        mesh = draw.choice(others) if mixes and draw.random() < 0.5 else usual
        return any_sharding(draw, mesh, x.shape)

    def apply(equation, operands):
        return [
            lax.with_sharding_constraint(y, sharding(y)) if draw.random() < share else y
            for y in equation.primitive.bind(*operands)
        ]

    placed = [fl.device_put(x, sharding(x)) for x in (*jaxpr.consts, *fl.tree.leaves(args))]
    return fl.jit(lambda *xs: program.interpret(xs, apply), inline=True)(*placed)


def check(number):
    draw = random.Random(number)
    shape = tuple(draw.choice(SIZES) for _ in range(draw.randint(1, 3)))
    case = replace(Case.numbered(number), shape=shape, donated=(), lowered=())
    with case.settings(device := fl.local_devices()[0]):
        function, args = case.function(fl), case.arguments()
        try:
            got = fl.device_get(randomly_sharded(draw, function, *args))
            case.assert_agree(got, case.run(device))
        except Exception as error:
            error.add_note(f"This is sharded case {number}.")
            raise


if __name__ == "__main__":
    for number in range(*map(int, sys.argv[1:])):
        check(number)
    print("passed")
