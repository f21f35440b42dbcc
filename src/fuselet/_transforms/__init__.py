"""The transformations, on flat lists of arrays. `_api` handles pytrees.

`stage` traces a function to a program. `jvp` is forward mode, and reverse mode is `jvp`, then
`partial_eval`, then `transpose`. `batch` is vmap. `dce`, `edit` and `closures` support those.
"""
