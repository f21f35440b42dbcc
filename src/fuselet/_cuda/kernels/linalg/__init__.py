"""Kernels and library calls for factorisations and solves. `select.py` chooses among them."""
