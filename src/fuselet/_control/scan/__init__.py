"""`scan`: the primitive, its partial evaluation, and the choice of what its derivative stacks."""
