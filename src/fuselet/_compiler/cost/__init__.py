"""The cost model, which estimates the time of a generated kernel without running anything.

`workload` describes what a body asks of the GPU, and `schedules` lists the ways to deal it out to
threads. `model` estimates the time of each, and picks one. Fusion asks the same model whether two
groups are faster together than apart.
"""
