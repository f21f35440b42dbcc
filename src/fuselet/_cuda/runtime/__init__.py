"""Running a plan: linking its steps, launching them, and replaying them as a CUDA graph."""
