"""Takes fused tasks, and gives their order, their streams, and a place in memory for each value."""
