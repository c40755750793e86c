"""Tensor mathematics: lens files, directions, readouts, projections and fitting."""
