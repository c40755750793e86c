"""A replica's devices: how many it needs, their memory, their links and its ranks."""
