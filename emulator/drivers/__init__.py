"""Pathways of global mean temperature: read, chosen, and put on the ESM's scale."""
