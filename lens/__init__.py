"""Tensor mathematics: lens files, directions, readouts, projections and fitting."""

from ..schemas import old_names as old_names
