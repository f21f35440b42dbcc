"""Programs that run on every rank of a mesh: collectives, shards, and their partitioning."""
