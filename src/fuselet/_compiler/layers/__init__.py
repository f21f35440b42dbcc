"""Rewrites, lowers and fuses a deep model's repeated layer once, with its parameters' updates.

1. `search` finds the equations that each layer repeats, forward, backward and in the optimiser.
2. `window` cuts three layers out. The pipeline fuses them as a program of their own.
3. `template` picks the middle layer's tasks, and `copies` puts them in place of the equations of
   every inner layer. The pipeline then has the outer layers and the rest of the model left to fuse.

The window's tasks are right for any operands, so they are right wherever its equations recur.
Before all that, `sample` cuts out one layer, so that its slowest kernels start to compile.
"""
