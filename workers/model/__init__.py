"""A transformers model on a replica's devices, behind one adapter for all families."""
