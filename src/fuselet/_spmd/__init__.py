"""Programs that run on every rank of a mesh.

`collectives` and `shards` define the primitives. `variance` checks a `shard_map` body and sums its
gradients. `partition` makes each rank's program: `propagation` chooses the `layouts` of its
`values`, `strategy` splits each primitive's work, and `ordering` places the collectives.
"""
