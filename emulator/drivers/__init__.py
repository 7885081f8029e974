"""Pathways of global mean temperature: read, chosen, and put on the ESM's scale.

`reading` opens a file or an object and lists its series, with `tables` and `dates` for text.
`choice` picks one by its labels, and `series` checks it and makes it an annual `Series`.
`preparing` turns that into a `Driver`, on the temperature scale that `alignment` knows.
`global_mean` gives each training run its own series.
"""
