"""Faster matrix products and vocabulary rankings on a CPU."""
