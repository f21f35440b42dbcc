"""Takes a rewritten program, and gives a list of fusion nodes and calls of extern kernels."""
