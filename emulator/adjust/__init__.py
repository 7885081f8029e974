"""Give an emulator the observed climate, on the observations' cells."""
