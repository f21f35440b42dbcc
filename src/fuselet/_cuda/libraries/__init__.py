"""NVIDIA's libraries, cut down to what the runtime needs. The simulator replaces them."""
