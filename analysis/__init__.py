"""From stored rows to conclusions: grading, metrics, statistics and the report. `results.analyse` is the way in."""

from ..schemas import old_names as old_names
