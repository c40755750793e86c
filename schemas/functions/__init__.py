"""Users' own Python functions, as edits, graders and metrics: how a spec names one, and how its source travels."""
