"""Takes a program, and gives an equal one whose primitives can all be fused or have a kernel."""
