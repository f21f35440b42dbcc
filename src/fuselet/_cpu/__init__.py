"""The NumPy backend: the default without a GPU, and the reference for every GPU result.

`device` runs programs. `mpi` and `sockets` connect the hosts of a job's ranks, on top of `linked`.
"""
