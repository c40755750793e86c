"""The paged cache of keys, values and recurrent state."""
