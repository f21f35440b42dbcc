"""Running a plan. `linker` turns steps into launches, and `executable` calls them with arrays.

`fast_path` speeds up plans of a few kernels, and `replay` runs longer ones as CUDA graphs.
"""
