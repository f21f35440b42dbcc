"""The Python time of a cached call, on a device whose programs do nothing."""

import timeit

import numpy as np

import fuselet as fl
from fuselet._core.array import Concrete
from fuselet._cpu.device import CpuDevice


class IdleDevice(CpuDevice):
    def _compile(self, program, donated):
        results = [Concrete(t, np.zeros(t.shape, t.dtype), self) for t in program.output_types]
        return lambda arrays: results


def report(name, call):
    best = min(timeit.repeat(call, number=500, repeat=40)) / 500
    print(f"{name:<28}{1e6 * best:6.2f} us")


def main():
    fl.config.update("default_device", IdleDevice())
    array = lambda: fl.device_put(np.ones(8, np.float32))
    x = array()
    blocks = [{name: (array(), array()) for name in "abcdefg"} for _ in range(12)]
    model = {"blocks": blocks, "rest": [array() for _ in range(4)]}
    one, many = fl.jit(lambda x: x + 1), fl.jit(lambda model: model["rest"][0] + 1)
    report("x + x", lambda: x + x)
    report("x * 2.0", lambda: x * 2.0)
    report("x.sum(axis=0)", lambda: x.sum(axis=0))
    report("jit, 1 leaf", lambda: one(x))
    report(f"jit, {len(fl.tree.leaves(model))} leaves", lambda: many(model))


if __name__ == "__main__":
    main()
