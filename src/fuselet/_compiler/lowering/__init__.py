"""From a rewritten program to fusion nodes and calls of extern kernels."""
