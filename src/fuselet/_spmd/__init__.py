"""Programs that run on every rank of a mesh.

`collectives` and `shards` define the primitives. `variance` checks a `shard_map` body and sums its
gradients. `partition` makes each rank's program, with the help of the other modules.
"""
