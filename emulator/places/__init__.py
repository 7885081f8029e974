"""Lists of cells, masks and shapes, matched to a grid."""
