"""The data that the other folders exchange: the spec, edits, trials, job records and tables."""

from . import old_names as old_names
