"""Device memory: the caching allocator, the arena of temporaries, and copies from the host."""
