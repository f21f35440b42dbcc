"""Rewrites, lowers and fuses a deep model's repeated layer once, with its parameters' updates.

1. `search` finds the equations that each layer repeats, forward, backward and in the optimiser.
2. `window` cuts three layers out. The pipeline fuses them as a program of their own.
3. `copies` puts the middle one's tasks in place of the equations of every inner layer. The pipeline
   then has only the outer layers and the rest of the model left to fuse.

The window's tasks are right for any operands, so they are right wherever its equations recur.
"""
