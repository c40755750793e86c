"""Calls that run on a standing cluster's head, and the files that travel with them."""
