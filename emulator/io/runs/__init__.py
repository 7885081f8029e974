"""Read climate-model output, however it was saved, into one matrix of distinct years."""
