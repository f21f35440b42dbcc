"""Device memory: the caching allocator, the arena of temporaries, and host transfers."""
