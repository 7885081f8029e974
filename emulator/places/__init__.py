"""Where output is wanted: lists of places, masks, and named regions.

cells      a table of latitudes and longitudes, and the model's cell at each
regions    named regions as shares of the cells, from either of the next two
masks      fields that mark places
shapes     polygons and their names, which become `outlines` and then `overlaps` with the cells
"""
