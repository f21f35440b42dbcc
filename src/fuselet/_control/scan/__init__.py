"""`scan`: the primitive, its partial evaluation, and the choice of which residuals to stack."""
