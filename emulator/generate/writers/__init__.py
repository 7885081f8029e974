"""Write an ensemble. Each writer takes blocks from a source, never a whole member."""
