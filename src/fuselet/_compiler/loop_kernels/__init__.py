"""Runs a whole loop in one kernel, in which a thread or a block takes some of the examples.

`examples` finds the axes whose elements the loop never mixes, and `share` cuts the loop down to one
team's share of them. `lowering` writes that as `statements`, `storage` gives their arrays registers
or shared memory, and `timing` estimates the result. `kernel` does all that for one of the
`candidates`, and `select` keeps the best.
"""
