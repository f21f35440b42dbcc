"""Control flow and effects: calls, loops, branches, custom derivatives and callbacks.

Most of these primitives hold programs, and their rules transform those. `checkpoint` and `offload`
are calls that treat their residuals differently. `sharing` lets equal bodies compile once.
"""
