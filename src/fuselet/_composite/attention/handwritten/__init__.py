"""Recognises attention that is written as two matmuls and a softmax, while it is being traced.

    p = softmax(where(mask, q @ k.T * 0.125, -1e9))
    y = p @ v                                            =>      y = attention(q, k, v, mask)

Each matmul that a user writes looks back along the data flow of its operands. If it ends an
attention, the fused primitive takes its place, under whatever transformations are in progress. So
`grad` sees that primitive, and the scores become dead code unless something else reads them.

`values` follows arrays through views, `chain` reads the steps between the matmuls, `axes` finds
the batch, heads and queries, `masks` turns the steps into options, and `call` puts all together.
"""
