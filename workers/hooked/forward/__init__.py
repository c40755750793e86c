"""A forward pass of packed tokens, with attention over the cache."""
