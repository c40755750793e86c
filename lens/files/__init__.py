"""Lens files: ours, other tools' and the published ones."""
