"""Edits that users write in Python: what such a function gets, how it is called, and the checks before it runs."""
