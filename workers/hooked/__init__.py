"""The hooked engine: a continuous batch over the model's own blocks, which can edit and read hidden states."""
